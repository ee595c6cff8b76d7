"""The options that describe a Triton which a command starts itself. Light to import, for `--help`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from triton_chaos.lab.server import TritonServer

Result = TypeVar("Result")


@dataclasses.dataclass(frozen=True)
class ServerOptions:
    """True if any of the options was given."""

    model_repository: Path | None = None
    triton_binary: str | None = None
    triton_command: str | None = None
    triton_stop_command: str | None = None
    triton_package: tuple[str, ...] = ()
    triton_python: str | None = None
    triton_arg: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self != ServerOptions()

    @property
    def is_own_server(self) -> bool:
        """Whether the user brings the server, so that no release is needed."""
        return bool(self.triton_binary or self.triton_command)

    def server(
        self,
        release: str | None,
        *,
        models: Sequence[str] | None = None,
        args: Sequence[str] = (),
        log_path: Path | None = None,
    ) -> TritonServer:
        """The server, not yet started. The user's own arguments come after `args`."""
        from triton_chaos.lab.server import TritonServer

        return TritonServer(
            release,
            model_repository=self.model_repository,
            models=models,
            binary=self.triton_binary,
            command=self.triton_command,
            stop_command=self.triton_stop_command,
            packages=self.triton_package,
            python=self.triton_python,
            args=[*args, *self.triton_arg],
            log_path=log_path,
        )


_OPTIONS = (
    click.option(
        "--model-repository",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        metavar="DIR",
        help="Serve these models instead of the bundled ones.",
    ),
    click.option("--triton-binary", metavar="PATH", help="Run this tritonserver instead of installing one."),
    click.option(
        "--triton-command",
        metavar="COMMAND",
        help="Start Triton with this command, in which {grpc_port}, {http_port}, {metrics_port}, "
        "{model_repository}, {name}, {tag} and {args} are filled in.",
    ),
    click.option(
        "--triton-stop-command",
        metavar="COMMAND",
        help="Clean up after --triton-command, such as 'docker rm -f {name}'.",
    ),
    click.option(
        "--triton-package",
        multiple=True,
        metavar="REQUIREMENT",
        help="Install a package that the models import. May be repeated.",
    ),
    click.option("--triton-python", metavar="PYTHON", help="The path or version of the backend's Python."),
    click.option(
        "--triton-arg",
        multiple=True,
        metavar="ARG",
        help="Pass an option to tritonserver, as in --triton-arg=--log-verbose=1. May be repeated.",
    ),
)


def server_options(command: Callable[..., Result]) -> Callable[..., Result]:
    """Adds the options to a click command, which receives them as one argument, `server_options`."""

    @functools.wraps(command)
    def gather(*args: Any, **kwargs: Any) -> Result:
        given = {field.name: kwargs.pop(field.name) for field in dataclasses.fields(ServerOptions)}
        return command(*args, server_options=ServerOptions(**given), **kwargs)

    decorated: Callable[..., Result] = gather
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated
