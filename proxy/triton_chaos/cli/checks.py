"""`checks`: the catalogue of checks, with the kinds of finding that each reports."""

from pathlib import Path

import click

from triton_chaos.cli.watch_options import check_file_option
from triton_chaos.core.findings import KINDS
from triton_chaos.watch.options import Watch


@click.command("checks")
@check_file_option
@click.option("--markdown", is_flag=True, help="Print a Markdown table.")
def command(check_files: tuple[Path, ...], markdown: bool) -> None:
    """List the checks, and the kinds of finding that they report."""
    rows = [
        (check.name, kind, KINDS[kind].gravity, KINDS[kind].meaning)
        for check in Watch(check_files=check_files).checks()
        for kind in check.kinds or [check.name]
    ]
    if markdown:
        click.echo("| Check | Kind of finding | Gravity | Meaning |\n| --- | --- | --- | --- |")
    for row in rows if markdown else [("Check", "Kind of finding", "Gravity", "Meaning"), *rows]:
        click.echo(("| `{}` | `{}` | {} | {} |" if markdown else "{:20} {:20} {:8} {}").format(*row))
