"""The watchdog's options. A command receives them as one argument, `watch`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from triton_chaos.cli.options import TIME, option_group

if TYPE_CHECKING:
    from triton_chaos.watch.options import Watch


def _watch(**given: Any) -> Watch:
    from triton_chaos.watch.options import Watch

    return Watch(**{name: value for name, value in given.items() if value is not None})


watch_options = option_group(
    "watch",
    _watch,
    [
        click.option("--stall-after", type=TIME, help="Report a hang after this long.  [default: 30s]"),
        click.option("--metrics-url", metavar="URL", help="Triton's metrics, to watch its queues."),
        click.option(
            "--server-log", type=click.Path(path_type=Path), metavar="FILE", help="Triton's log, to follow."
        ),
    ],
)
