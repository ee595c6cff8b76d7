"""The options that describe a server. A command receives them as one argument, `spec`."""

from typing import Any

import click

from triton_chaos.cli.options import ADDRESS, FOLDER, Command, option_group
from triton_chaos.lab.spec import OPTIONS, ServerSpec

_TYPES: dict[str, Any] = {"folder": FOLDER, "address": ADDRESS}


def server_options(*without: str) -> Command:
    """`without` names the fields of `ServerSpec` that the command has no use for, or reads in its own way."""
    options = {name: option for name, option in OPTIONS.items() if name not in without}
    # Click names a parameter, and so its environment variable, after the flag.
    fields = {option.flag.removeprefix("--").replace("-", "_"): name for name, option in options.items()}
    decorators = [
        click.option(
            option.flag,
            metavar=option.metavar,
            type=_TYPES.get(option.kind),
            multiple=option.kind == "list",
            help=option.help + " May be repeated." * (option.kind == "list"),
        )
        for option in options.values()
    ]
    return option_group(
        "spec",
        lambda **given: ServerSpec(**{fields[key]: value for key, value in given.items() if value}),
        decorators,
    )
