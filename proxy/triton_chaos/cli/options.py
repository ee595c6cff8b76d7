"""Option types and groups that several commands share. Light to import, for `--help`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from triton_chaos.core import units
from triton_chaos.core.address import Address
from triton_chaos.core.errors import InputError

if TYPE_CHECKING:
    from triton_chaos.core.tls import UpstreamTls

Command = Callable[..., Any]


class Parsed(click.ParamType):  # type: ignore[type-arg]
    """A value that one of the project's own parsers reads."""

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except InputError as error:
            self.fail(str(error), param, ctx)


TIME = Parsed("TIME", units.parse_time)
SIZE = Parsed("SIZE", units.parse_size)
ADDRESS = Parsed("HOST:PORT", lambda text: str(Address.parse(text)))
PATH = click.Path(path_type=Path)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
OUT_FOLDER = click.Path(file_okay=False, path_type=Path)


def option_group(argument: str, build: Command, options: Sequence[Callable[[Command], Command]]) -> Command:
    """A decorator that adds the options, and hands the command what `build` makes of them as one argument."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gather(**values: Any) -> Any:
            own = {name: values.pop(name) for name in names}
            return command(**values, **{argument: build(**own)})

        decorated: Any = gather
        before = len(getattr(decorated, "__click_params__", []))
        for option in reversed(options):
            decorated = option(decorated)
        names = [param.name for param in decorated.__click_params__[before:]]
        return cast(Command, decorated)

    return decorate


def _load_fault_files(
    ctx: click.Context, param: click.Parameter, paths: tuple[Path, ...]
) -> tuple[Path, ...]:
    for path in paths:
        from triton_chaos.inject.catalogue import load_fault_file

        load_fault_file(path)
    return paths


fault_file_option = click.option(
    "--fault-file",
    "fault_files",
    envvar="TRITON_CHAOS_FAULT_FILE",
    multiple=True,
    type=FILE,
    callback=_load_fault_files,
    help="Load your own faults from this Python file. May be repeated.",
)


def _upstream_tls(
    upstream_tls: bool,
    upstream_ca: Path | None,
    upstream_cert: Path | None,
    upstream_key: Path | None,
    upstream_name: str | None,
    upstream_insecure: bool,
    http_upstream_tls: bool,
) -> UpstreamTls | None:
    details = (upstream_ca, upstream_cert, upstream_key, upstream_name)
    if not (upstream_tls or upstream_insecure or http_upstream_tls or any(details)):
        return None
    if upstream_key and not upstream_cert:
        raise InputError("--upstream-key needs --upstream-cert")
    from triton_chaos.core.tls import UpstreamTls

    return UpstreamTls(*details, verify=not upstream_insecure, http=http_upstream_tls)


upstream_tls_options = option_group(
    "upstream_tls",
    _upstream_tls,
    [
        click.option("--upstream-tls", is_flag=True, help="Use TLS to the upstream. The next six imply it."),
        click.option("--upstream-ca", type=FILE, help="Trust this CA instead of the system's."),
        click.option("--upstream-cert", type=FILE, help="Show the upstream this certificate."),
        click.option("--upstream-key", type=FILE, help="Its key."),
        click.option("--upstream-name", metavar="NAME", help="The name in the upstream's certificate."),
        click.option("--upstream-insecure", is_flag=True, help="Do not verify the upstream's certificate."),
        click.option("--http-upstream-tls", is_flag=True, help="Use TLS to --http-upstream too."),
    ],
)
