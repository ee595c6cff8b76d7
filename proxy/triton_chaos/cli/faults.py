"""`faults`: the catalogue, one fault's description, or a scenario file checked."""

import json
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click

from triton_chaos.cli import PROGRAM
from triton_chaos.cli.options import PATH, fault_file_option
from triton_chaos.core.errors import InputError
from triton_chaos.core.text import printable


@click.command("faults")
@click.argument("name", required=False)
@fault_file_option
@click.option(
    "--scenario", type=PATH, metavar="FILE", help="Check this scenario, and print it in canonical form."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--markdown", is_flag=True, help="Print the reference as Markdown.")
def command(
    name: str | None, fault_files: tuple[Path, ...], scenario: Path | None, as_json: bool, markdown: bool
) -> None:
    """List the faults, or describe the one with this NAME."""
    from triton_chaos.inject import reference
    from triton_chaos.inject.catalogue import all_faults, find_fault
    from triton_chaos.inject.spec import normal_name

    if markdown and (as_json or scenario):
        raise InputError("--markdown goes with neither --json nor --scenario")
    if scenario is not None:
        if name:
            raise InputError("give either NAME or --scenario, not both")
        _check_scenario(scenario, as_json)
        return
    faults = [find_fault(normal_name(name.partition(":")[0]))] if name else list(all_faults().values())
    described, selectors = [reference.describe(fault) for fault in faults], reference.describe_selectors()
    if markdown:
        click.echo(reference.markdown(faults))
    elif as_json:
        click.echo(
            json.dumps(described[0] if name else {"faults": described, "selectors": selectors}, indent=2)
        )
    elif name:
        _show(described[0])
    else:
        rows = [
            (each["name"], each["unit"], reference.protocols(each), each["summary"]) for each in described
        ]
        _print_table(("Fault", "Unit", "Protocols", "Effect"), rows)
        click.echo(f"\nFor parameters and an example: {PROGRAM} faults NAME")


def _check_scenario(path: Path, as_json: bool) -> None:
    from triton_chaos.inject.scenario import load_scenario

    scenario = load_scenario(path)
    click.echo(json.dumps(scenario.canonical(), indent=2) if as_json else scenario.to_yaml().rstrip("\n"))


def _show(fault: dict[str, Any]) -> None:
    from triton_chaos.inject.reference import PARAM_COLUMNS, param_row, protocols

    facts = f"Unit: {fault['unit']}\nProtocols: {protocols(fault)}\nExample: --fault {shlex.quote(fault['example'])}"
    paragraphs = filter(None, [f"{fault['name']}: {fault['summary']}", fault["details"], facts])
    click.echo(printable("\n\n".join(paragraphs), keep="\n"))
    for title, params in (("Parameter", fault["parameters"]), ("Selector", fault["selectors"])):
        if params:
            click.echo()
            _print_table((title, *PARAM_COLUMNS[1:]), map(param_row, params))
    if any(param["ranges"] for param in fault["parameters"]):
        click.echo("\nA parameter's number, time or size may be a range, LOW..HIGH, drawn at each hit.")


def _print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Wraps on a terminal. In a pipe each row is one line, for grep."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    console = Console()
    table = Table(box=None, pad_edge=False)
    for index, title in enumerate(columns):
        table.add_column(title, overflow="fold", no_wrap=index == 0)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    if not console.is_terminal:
        console.width = 1000
    with console.capture() as capture:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in capture.get().splitlines()))
