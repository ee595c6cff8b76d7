"""A real Triton on free loopback ports, as a context manager."""

import http.client
import itertools
import logging
import os
import re
import socket
import tempfile
import time
import weakref
from collections.abc import Collection, Sequence
from pathlib import Path
from types import UnionType

from triton_chaos.errors import InputError, RunError
from triton_chaos.lab.launch import BUNDLED_MODELS, Launcher
from triton_chaos.lab.paths import typed_path
from triton_chaos.lab.ports import Ports
from triton_chaos.lab.process import KeptProcess
from triton_chaos.text import printable
from triton_chaos.units import format_time
from triton_chaos.watch.logfile import read_tail
from triton_chaos.watch.serverlog import start_is_hopeless, startup_errors

log = logging.getLogger(__name__)

_PORT_TAKEN = re.compile(r"already in use|port is already allocated", re.IGNORECASE)
_ATTEMPTS = 3


class TritonServer:
    """A Triton that lives no longer than this process. Its addresses stay the same across `restart()`.

    Args:
        release: a Triton number or a container tag, such as "2.46" or "24.05". Default: the newest wheel.
        model_repository: a folder of models. Default: the bundled ones.
        models: load only these, for a quicker start.
        binary: a `tritonserver` to run instead of an installed release.
        command: a launch command to run instead, with `{grpc_port}`, `{http_port}` and other placeholders.
        stop_command: run after each end of `command`, such as "docker rm -f {name}".
        packages: pip requirements of the models.
        python: the path or version of the Python that the backend embeds.
        args: more options for `tritonserver`.
        log_path: where to keep the log. Default: a temporary file that goes with this object.
        start_timeout: seconds that the server may take to become ready, after any installation.
        core_dump: leave the core size limit as it is, instead of setting it to zero.
    """

    def __init__(
        self,
        release: str | None = None,
        *,
        model_repository: str | os.PathLike[str] | None = None,
        models: Sequence[str] | None = None,
        binary: str | os.PathLike[str] | None = None,
        command: str | None = None,
        stop_command: str | None = None,
        packages: Sequence[str] = (),
        python: str | os.PathLike[str] | None = None,
        args: Sequence[str] = (),
        log_path: str | os.PathLike[str] | None = None,
        start_timeout: float = 300.0,
        core_dump: bool = False,
    ) -> None:
        _check_lists(models=() if models is None else models, packages=packages, args=args)
        _check_texts(str, release=release, command=command, stop_command=stop_command)
        _check_texts(str | os.PathLike, model_repository=model_repository, binary=binary, python=python)
        if not isinstance(start_timeout, int | float) or not start_timeout > 0:
            raise InputError(f"start_timeout must be a number above 0, not {start_timeout!r}")
        self._launcher = Launcher(
            release,
            repository=typed_path(model_repository).resolve() if model_repository else BUNDLED_MODELS,
            models=models,
            binary=os.fspath(binary) if binary else None,
            command=command,
            stop_command=stop_command,
            packages=tuple(packages),
            python=os.fspath(python) if python else None,
            args=args,
        )
        self._log_path = Path(log_path).absolute() if log_path else None
        self._keeps_logs = bool(log_path)
        self._start_timeout, self._core_dump = start_timeout, core_dump
        self._ports: Ports | None = None
        self._process: KeptProcess | None = None

    @property
    def release(self) -> str | None:
        """The Triton number. For a binary or a command: the release that was given, if any."""
        return self._launcher.release

    @property
    def grpc_address(self) -> str:
        return f"127.0.0.1:{self._own_ports().grpc}"

    @property
    def http_address(self) -> str:
        return f"127.0.0.1:{self._own_ports().http}"

    @property
    def metrics_url(self) -> str:
        return f"http://127.0.0.1:{self._own_ports().metrics}/metrics"

    @property
    def pid(self) -> int | None:
        """The process that was started last: the server, or the launch command."""
        return self._process.pid if self._process else None

    @property
    def exit(self) -> str | None:
        """None until the server ends. Then "SIGSEGV", "status 1" and the like, or "stopped" by `stop()`."""
        return self._process.exit if self._process else None

    @property
    def log_path(self) -> Path:
        """All that the server has printed since it was started last."""
        if self._log_path is None:
            descriptor, name = tempfile.mkstemp(prefix="triton-chaos-", suffix=".log")
            os.close(descriptor)
            self._log_path = Path(name)
            weakref.finalize(self, self._log_path.unlink, missing_ok=True)
        return self._log_path

    def start(self) -> None:
        """Returns when the server is ready. Does nothing if it is running."""
        if self._process and self.exit is None:
            return
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                self._launch()
                self._wait_until_ready()
                return
            except BaseException as error:
                self.stop()
                if attempt == _ATTEMPTS or not (
                    isinstance(error, RunError) and _PORT_TAKEN.search(str(error))
                ):
                    raise
            log.warning("A port of Triton was taken; trying others")
            self._own_ports().release()
            self._ports = None

    def stop(self) -> None:
        """Kills the server, and returns when its processes and shared memory are gone."""
        if self._process:
            self._process.stop()

    def restart(self) -> None:
        self.stop()
        self.start()

    def __enter__(self) -> "TritonServer":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _own_ports(self) -> Ports:
        if self._ports is None:
            self._ports = Ports()
            weakref.finalize(self, self._ports.release)
        return self._ports

    def _launch(self) -> None:
        self.stop()
        launch = self._launcher.launch(self._own_ports())
        try:
            self._begin_log()
        except OSError as error:
            raise RunError(f"cannot write Triton's log to {self.log_path}: {error.strerror}") from None
        self._process = KeptProcess(launch, self.log_path, core_dump=self._core_dump)

    def _begin_log(self) -> None:
        """Each run has a file of its own. Where the user chose the path, earlier runs get a number."""
        path = self.log_path
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_file() and path.stat().st_size and not path.is_symlink():
            if self._keeps_logs:
                names = (path.with_name(f"{path.name}.{number}") for number in itertools.count(1))
                path.rename(next(name for name in names if not name.exists()))
            else:
                path.unlink()
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + self._start_timeout
        ports = self._own_ports()
        while not (_is_ready(ports.http) and _accepts(ports.grpc)):
            if self.exit:
                raise self._start_error(f"ended with {self.exit} while starting")
            if time.monotonic() > deadline:
                raise self._start_error(f"was not ready after {format_time(self._start_timeout)}")
            if start_is_hopeless(read_tail(self.log_path, 4096)):
                raise self._start_error("could not start the Python of a model")
            time.sleep(0.01)
        # Metrics come up last, if they are on at all.
        deadline = time.monotonic() + 1
        while self._launcher.has_metrics and not _accepts(ports.metrics) and time.monotonic() < deadline:
            time.sleep(0.005)

    def _start_error(self, what: str) -> RunError:
        lines = [f"  {printable(line)}" for line in startup_errors(read_tail(self.log_path))]
        if any("No module named" in line for line in lines):
            lines.append("Add the packages that a model imports with --triton-package.")
        if self._keeps_logs:
            lines.append(f"The whole log is in {self.log_path}")
        return RunError("\n".join([f"Triton {what}{':' if lines else ', and printed nothing'}", *lines]))


def _check_lists(**given: object) -> None:
    for name, value in given.items():
        if isinstance(value, str):
            raise InputError(f"{name} takes a list, such as [{value!r}]")
        if not isinstance(value, Collection) or not all(isinstance(each, str) for each in value):
            raise InputError(f"{name} takes a list of texts, not {value!r}")


def _check_texts(kind: type | UnionType, **given: object) -> None:
    """A version is no number: 2.50 would be 2.5, and 3.10 would be 3.1."""
    for name, value in given.items():
        if value is not None and not isinstance(value, kind):
            raise InputError(f"{name} takes one text in quotes, not {value!r}")


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(2)
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _is_ready(port: int) -> bool:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=2)
    try:
        connection.request("GET", "/v2/health/ready")
        return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()
