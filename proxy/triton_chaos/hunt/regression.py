"""The pytest file that a finding becomes."""

import math
from pathlib import Path
from string import Template

from triton_chaos.hunt.result import Found

_MISS = 0.001
"""How often the test may pass although the bug is there, at the measured rate."""
_FEWEST_ATTEMPTS, _MOST_ATTEMPTS = 4, 20

_TEST = Template('''\
"""Written by `triton-chaos-proxy hunt`. It fails until the server survives the case below."""

import subprocess
import sys
from pathlib import Path

CASE = $case
ARGUMENTS = $arguments
ATTEMPTS = $attempts  # A seed does not fix the server's own timing.
$models

def test_the_server_survives(tmp_path: Path) -> None:
    case = tmp_path / "case.yaml"
    case.write_text(CASE, encoding="utf-8")
    command = [sys.executable, "-m", "triton_chaos", *ARGUMENTS, str(case)]
    for attempt in range(ATTEMPTS):
        options = ["--seed", str($seed + attempt), "--out", str(tmp_path / str(attempt))]
        run = subprocess.run(command + options, capture_output=True, text=True, check=False)
        assert run.returncode != 1, run.stdout
        if run.returncode:
            raise RuntimeError(run.stderr + run.stdout)
''')


def regression_test(found: Found, case: str, arguments: list[str], models: str | None, seed: int) -> str:
    """`arguments` run the case, whose path comes after them. `models` is an absolute path."""
    rate = (found.reproduced + 1) / (found.trials + 2)
    attempts = min(max(math.ceil(math.log(_MISS) / math.log(1 - rate)), _FEWEST_ATTEMPTS), _MOST_ATTEMPTS)
    escaped = case.replace("\\", "\\\\").replace('"""', r"\"\"\"")
    return _TEST.substitute(
        case=f'"""\\\n{escaped}"""',
        arguments=arguments,
        attempts=attempts,
        models=_serving(Path(models)) if models else "",
        seed=seed,
    )


def _serving(models: Path) -> str:
    """Lines of the test. Models inside the project are found in any other checkout of it too."""
    place = repr(str(models))
    if models.is_relative_to(Path.cwd()) and models != Path.cwd():
        relative = repr(str(models.relative_to(Path.cwd())))
        place = f"{relative} if Path({relative}).is_dir() else {place}"
    return f"MODELS = {place}\nARGUMENTS += ['--model-repository', MODELS]\n"
