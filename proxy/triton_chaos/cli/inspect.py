"""`inspect`: a recording's summary, requests or frames."""

import json
import os
import sys
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from triton_chaos.cli.filters import filter_options
from triton_chaos.cli.options import PATH
from triton_chaos.core.errors import InputError
from triton_chaos.core.text import printable
from triton_chaos.record import Filter, lines
from triton_chaos.record.excerpt import Excerpt
from triton_chaos.record.frames import frames as list_frames
from triton_chaos.record.requests import requests as list_requests
from triton_chaos.record.summary import summarize

_TIMES = ("t", "latency", "first_response")


@click.command("inspect")
@click.argument("recording", type=PATH)
@click.option("--frames", is_flag=True, help="List every frame, on both legs.")
@click.option("--requests", is_flag=True, help="List every inference request, as its client saw it.")
@click.option(
    "--json", "as_json", is_flag=True, help="Print JSON: a line per frame or request, or one summary."
)
@filter_options()
@click.option("--peer", type=click.Choice(["client", "server"]), help="Only the frames on this peer's leg.")
@click.option("--last", type=click.IntRange(min=1), metavar="N", help="Only the last N frames or requests.")
@click.option("--show-secrets", is_flag=True, help="Do not mask credentials.")
def command(
    recording: Path,
    frames: bool,
    requests: bool,
    as_json: bool,
    wanted: Filter,
    peer: str | None,
    last: int | None,
    show_secrets: bool,
) -> None:
    """Show what a recording holds: a summary, its requests, or its frames.

    RECORDING is a recording's folder, or one segment file in it.
    """
    if frames and requests:
        raise InputError("choose one of --frames and --requests")
    if last and not (frames or requests):
        raise InputError("--last needs --frames or --requests")
    scan = Excerpt(recording, replace(wanted, peer=peer), whole_calls=not frames)
    wanted = scan.wanted
    rows: Iterable[Any]
    if frames:
        rows = list_frames(scan, wanted, show_secrets=show_secrets)
    elif requests:
        rows = list_requests(scan, wanted.for_calls(), show_secrets=show_secrets)
    else:
        summary = summarize(scan, wanted.for_calls(), show_secrets=show_secrets)
        _print([json.dumps(summary, indent=2)] if as_json else lines.format_summary(summary))
        return
    if last:
        rows = deque(rows, maxlen=min(last, sys.maxsize))
    if as_json:
        _print(map(_json_line, rows))
    else:
        _print([lines.FRAME_HEADING if frames else lines.REQUEST_HEADING])
        as_line: Any = lines.format_frame if frames else lines.format_request
        _print(map(as_line, rows))
    for problem in scan.problems.all():
        click.echo(printable(f"warning: {problem.message}"), err=True)


def _json_line(row: Any) -> str:
    fields = (
        row.as_json() if hasattr(row, "as_json") else {name: getattr(row, name) for name in row.__slots__}
    )
    for name in _TIMES:
        if fields.get(name):
            fields[name] = round(fields[name], 7)
    return json.dumps(fields)


def _print(lines: Iterable[str]) -> None:
    try:
        sys.stdout.writelines(line + "\n" for line in lines)
        sys.stdout.flush()
    except BrokenPipeError:  # Click would exit with 1, and what is still buffered would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(0)
