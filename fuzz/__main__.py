import logging
import multiprocessing
import sys
import traceback
from pathlib import Path

import click

try:
    import atheris
except ImportError:
    sys.exit("fuzzing needs atheris: pip install atheris")

with atheris.instrument_imports(include=["triton_chaos", "triton_chaos_faults"]):
    from fuzz.targets import TARGETS

from triton_chaos.errors import unknown


class Finds:
    """Keeps the shortest input for each place that raises, so that one bug does not hide the next."""

    def __init__(self, run, folder):
        self._run, self._folder, self._sizes = run, folder, {}

    def __call__(self, data):
        try:
            self._run(data)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            path = self._folder / f"{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
            if path not in self._sizes:
                print(f"FIND {path}\n{traceback.format_exc()}", flush=True)
            if len(data) < self._sizes.get(path, sys.maxsize):
                self._sizes[path] = len(data)
                path.write_bytes(data)


def _fuzz(target, seconds, folder):
    """libFuzzer ends the process."""
    for number, seed in enumerate(TARGETS[target].seeds()):
        (folder / "corpus" / f"seed-{number}").write_bytes(seed)
    options = [f"-max_total_time={seconds}", "-timeout=30", "-verbosity=0", "-print_final_stats=1"]
    options += [f"-artifact_prefix={folder / 'finds'}/", str(folder / "corpus")]
    logging.disable(logging.WARNING)
    atheris.Setup([sys.argv[0], *options], Finds(TARGETS[target].run, folder / "finds"))
    atheris.Fuzz()


@click.command(epilog=f"Targets: {', '.join(TARGETS)}")
@click.argument("target")
@click.option("--seconds", type=click.IntRange(1), default=60, show_default=True)
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), default="build/fuzz", show_default=True
)
def main(target, seconds, out):
    """Fuzzes TARGET. Its corpus and its finds are kept under --out. Exits with 1 if this run has a find."""
    if target not in TARGETS:
        raise click.UsageError(str(unknown("target", target, TARGETS)))
    folder = out / target
    for name in "corpus", "finds":
        (folder / name).mkdir(parents=True, exist_ok=True)
    before = _stamps(folder / "finds")
    process = multiprocessing.get_context("fork").Process(target=_fuzz, args=(target, seconds, folder))
    process.start()
    process.join()
    sys.exit(int(bool(process.exitcode) or _stamps(folder / "finds") != before))


def _stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.iterdir()}


main()
