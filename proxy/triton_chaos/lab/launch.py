"""What every way of starting a Triton has in common. The ways themselves are in launchers/."""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from triton_chaos.core.errors import InputError, unknown
from triton_chaos.core.paths import typed_path
from triton_chaos.lab import releases
from triton_chaos.lab.install import install_environment, python_for
from triton_chaos.lab.interpreters import Interpreter, named_interpreter
from triton_chaos.lab.ports import Ports
from triton_chaos.lab.spec import ServerSpec

BUNDLED_MODELS = Path(__file__).parent / "models"


class Launch(NamedTuple):
    """A process to start."""

    name: str
    """Unique to one run. Its shared-memory files start with it."""
    command: list[str]
    stop_command: list[str]
    environment: dict[str, str]
    """Variables to set on top of the inherited ones."""
    folder: str | None = None
    """Removed when the run has ended."""


class Start(NamedTuple):
    """What differs from one start of a server to the next."""

    name: str
    ports: Ports
    pause_library: Path
    """To be preloaded into the server. Its folder exists even if it could not be built."""


class Launcher(ABC):
    """One way to start a Triton. It checks the spec when it is made, and installs nothing until `launch`."""

    has_metrics = True
    can_pause = True

    def __init__(self, spec: ServerSpec) -> None:
        self.spec = spec
        self.repository = typed_path(spec.model_repository or BUNDLED_MODELS).resolve()
        self.args = [*_model_arguments(self.repository, spec.models), *spec.args]
        if spec.brings_its_own:
            known = releases.lookup(spec.release or "")
            self.wheels = known or releases.LATEST
            self.release = self.core = self.label = known.number if known else spec.release
        else:
            self.wheels = releases.LATEST if spec.release is None else releases.find_release(spec.release)
            self.release, self.core, self.label = self.wheels.number, self.wheels.core, self.wheels.label
        self.check()

    def check(self) -> None:  # noqa: B027
        """May raise InputError."""

    @abstractmethod
    def launch(self, start: Start) -> Launch: ...

    # What a launcher can use.

    def arguments(self, start: Start) -> list[str]:
        """The options of tritonserver, except those for its repository and its ports."""
        return [f"--backend-config=python,shm-region-prefix-name={start.name}", *self.args]

    def local(self, start: Start, program: Sequence[str], environment: Mapping[str, str]) -> Launch:
        """Runs a program that takes the options of tritonserver, on loopback, with the pause library."""
        command = [*program, f"--model-repository={self.repository}"]
        for service in ("grpc", "http", "metrics"):
            command += [f"--{service}-address=127.0.0.1", f"--{service}-port={getattr(start.ports, service)}"]
        variables = {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1", **environment}
        if start.pause_library.exists():
            # A build with AddressSanitizer would refuse to run behind another library.
            variables |= _before(LD_PRELOAD=start.pause_library, ASAN_OPTIONS="verify_asan_link_order=0")
        return Launch(start.name, command + self.arguments(start), [], variables)

    def python(self) -> Interpreter:
        """The Python for the backend."""
        named, versions = self.spec.python, self.wheels.pythons
        if named in versions:
            return python_for((str(named),))
        return named_interpreter(os.fspath(named), versions) if named else python_for(versions)

    def python_environment(self, python: Interpreter) -> dict[str, str]:
        """The backend takes its packages from the first `python3` on PATH."""
        folder = install_environment(python, self.spec.packages)
        return _before(PATH=folder / "bin", LD_LIBRARY_PATH=python.library_folder)


def _before(**first: object) -> dict[str, str]:
    return {key: ":".join(filter(None, [str(value), os.environ.get(key)])) for key, value in first.items()}


def executable(name: str, what: str) -> Path:
    found = shutil.which(name)
    if not found:
        raise InputError(f"the {what} {name!r} does not exist or is not executable")
    return Path(found).absolute()


def model_names(repository: Path) -> list[str]:
    """The models of a repository."""
    try:
        names = sorted(path.name for path in repository.iterdir() if path.is_dir())
    except OSError as error:
        raise InputError(f"cannot read the model repository {repository}: {error.strerror}") from None
    return [name for name in names if not name.startswith(".")]


def _model_arguments(repository: Path, models: Sequence[str] | None) -> list[str]:
    present = model_names(repository)
    if (repository / "config.pbtxt").exists():
        raise InputError(f"{repository} is one model; the model repository is the folder above it")
    if not present:
        raise InputError(f"the model repository {repository} holds no model, such as NAME/config.pbtxt")
    # Completing a configuration costs a start of Python for each model, and the bundled ones are complete.
    arguments = ["--disable-auto-complete-config"] if repository == BUNDLED_MODELS.resolve() else []
    if models is None:
        return arguments
    for model in models:
        if model not in present:
            raise unknown("model", model, present)
    return [
        *arguments,
        "--model-control-mode=explicit",
        *(f"--load-model={m}" for m in dict.fromkeys(models)),
    ]
