"""The watchdog's options. A command receives them as one argument, `watch`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from triton_chaos.cli.options import FILE, PATH, SIZE, TIME, option_group

if TYPE_CHECKING:
    from triton_chaos.watch.options import Watch


def _watch(**given: Any) -> Watch:
    from triton_chaos.watch.options import Watch

    return Watch(**{name: value for name, value in given.items() if value is not None})


fail_on_option = click.option(
    "--fail-on",
    multiple=True,
    metavar="KIND",
    help="Fail on this advice, such as ignored_cancel. May be repeated.",
)
check_file_option = click.option(
    "--check-file",
    "check_files",
    envvar="TRITON_CHAOS_CHECK_FILE",
    multiple=True,
    type=FILE,
    help="Load your own checks from this Python file. May be repeated.",
)
skip_check_option = click.option(
    "--skip-check",
    "skip_checks",
    envvar="TRITON_CHAOS_SKIP_CHECK",
    multiple=True,
    metavar="NAME",
    help="Leave out this check. May be repeated.",
)
watch_options = option_group(
    "watch",
    _watch,
    [
        click.option("--stall-after", type=TIME, help="Report a hang after this long.  [default: 30s]"),
        click.option("--metrics-url", metavar="URL", help="Triton's metrics, to watch its queues."),
        click.option("--server-log", type=PATH, metavar="FILE", help="Triton's log, to follow."),
        click.option(
            "--server-pid",
            type=click.IntRange(1),
            metavar="PID",
            help="Triton's process, to watch its memory.",
        ),
        click.option(
            "--runaway-after", type=TIME, help="Report a request that produces for longer.  [default: 10m]"
        ),
        click.option(
            "--runaway-responses",
            type=click.IntRange(1),
            metavar="N",
            help="Or that produces more responses.",
        ),
        click.option(
            "--memory-growth", type=SIZE, help="Report growth beyond this.  [default: doubling, and 256MiB]"
        ),
        click.option(
            "--probe-models/--no-probe-models",
            default=None,
            help="Let a probe run a silent model.  [default: only on a Triton started here]",
        ),
        fail_on_option,
        check_file_option,
        skip_check_option,
    ],
)
