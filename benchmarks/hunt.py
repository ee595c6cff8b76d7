"""How soon `hunt` finds and shrinks real failures, from a cold start and with the whole catalogue.

python benchmarks/hunt.py [TARGET...] [--seeds 5] [--out DIR]
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODELS = Path(__file__).parent.parent / "tests" / "hunt" / "models"
TARGETS = {
    "decoupled": ("2.51", "counter", []),
    "rare": ("2.51", "speller", []),
    "http-disconnect": ("2.39", "speller", ["--max-findings", "3"]),  # It has other bugs too.
    "planted": ("2.51", "fragile", []),
    "nothing": ("2.51", "doubler", ["--endpoint", "http_infer"]),
}
"""The release, the model and more options."""


def hunt(target: str, seed: int, budget: str, folder: Path) -> str:
    """A row of the table for each finding."""
    release, model, options = TARGETS[target]
    shutil.copytree(MODELS / model, folder / "models" / model)
    command = [sys.executable, "-m", "triton_chaos", "hunt", "--triton", release, "--json"]
    command += ["--model-repository", "models", "--seed", str(seed), "--budget", budget]
    command += ["--max-findings", "1", *options]
    began = time.monotonic()
    with (folder / "progress.log").open("w") as log:
        run = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=log, check=False)
    if not run.stdout:
        sys.exit((folder / "progress.log").read_text())
    result = json.loads(run.stdout)
    cells = [target, seed, f"{time.monotonic() - began:.0f} s", result["trials"], f"{os.getloadavg()[1]:.1f}"]
    rows = [
        [
            f"{found['kind']} after {found['found_after']:.0f} s",
            f"`{' + '.join(found['faults']) or 'no fault'}`, {found['clients']} x {found['traffic']}",
            f"{found['reproduced']} of {found['trials']}",
            f"{found['control_reproduced']} of {found['control_trials']}",
        ]
        for found in result["findings"]
    ] or [[f"none; {len(result['unconfirmed'])} unconfirmed", "", "", ""]]
    return "\n".join("| " + " | ".join(map(str, cells + row)) + " |" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--budget", default="5m")
    parser.add_argument("--out", type=Path, help="Keep the results here.")
    arguments = parser.parse_args()
    if wrong := set(arguments.targets) - set(TARGETS):
        parser.error(f"no such target: {', '.join(wrong)}")
    print("| Target | Seed | In all | Trials | Load | Finding | Smallest scenario | Reproduced | Control |")
    print("| --- " * 9 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for target in arguments.targets or TARGETS:
            for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
                folder = (arguments.out or Path(scratch)) / f"{target}-{seed}"
                print(hunt(target, seed, arguments.budget, folder), flush=True)


if __name__ == "__main__":
    main()
