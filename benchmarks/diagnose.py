"""The CPU time and memory that `diagnose` takes for a verbose log, plain, newest first and as Docker keeps it.

    python benchmarks/diagnose.py [MEGABYTES]

The log repeats a real one with new ids and times.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

SAMPLE = (Path(__file__).parents[1] / "tests/lab/log/logs/stuck-2.51.txt").read_text()


def write_log(path: Path, size: int, form: str) -> int:
    """Returns how many requests it holds. Five of every thirteen stay pending."""
    step = -1 if form == "newest first" else 1
    lines = re.sub(r"(?m)^I\d{4} \d\d:\d\d:\d\d", "I1225 {time}", SAMPLE).splitlines(keepends=True)[::step]
    if form == "Docker's JSON":
        rest = '"stream":"stderr","time":"2025-12-25T{time}.123456789Z"'
        lines = [f'{{"log":{json.dumps(line)},{rest}}}\n' for line in lines]
    text = "".join(lines)
    copies = size // len(text)
    with path.open("w") as file:
        for copy in range(copies)[::step]:
            time = f"{copy // 3600 % 24:02}:{copy // 60 % 60:02}:{copy % 60:02}"
            file.write(text.replace("{time}", time).replace("-00000000", f"-{copy:08}"))
    return 13 * copies


def main() -> None:
    megabytes = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    for form in ("plain", "newest first", "Docker's JSON"):
        with tempfile.TemporaryDirectory() as folder:
            log, output = Path(folder, "triton.log"), Path(folder, "output.json")
            requests = write_log(log, megabytes * 10**6, form)
            with output.open("w") as file:
                command = [sys.executable, "-m", "triton_chaos", "diagnose", str(log), "--json"]
                usage = os.wait4(subprocess.Popen(command, stdout=file).pid, 0)[2]
            pending = json.loads(output.read_text())["pending"]
        if (pending["entered"], pending["waiting"]) != (requests, requests // 13 * 5):
            sys.exit(f"{requests} requests were miscounted as {pending}")
        print(
            f"{megabytes} MB, {requests} requests, {form}: "
            f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} MiB"
        )


if __name__ == "__main__":
    main()
