"""Does any wire fault bring on the `response-not-ready` crash sooner? Prints a table for docs/known-failures.md.

The arms take turns, so that all meet the same load on the machine. The time to a crash runs from the first
request to the telling line in the server's log, which leaves out the time that the server takes to die.
"""

import math
import re
import statistics
import tempfile
from datetime import datetime, timezone
from pathlib import Path
from random import Random

import click

from triton_chaos.cli.options import TIME
from triton_chaos.lab.server import TritonServer
from triton_chaos.record import Filter, Recording
from triton_chaos.repro.case import Case, find_case
from triton_chaos.repro.series import quiet_findings, run_case

REALISTIC = {"requests_per_stream": 20, "parameters": {"count": 1, "final_delay_ms": 2}}
FAULTS = (
    "burst:count=160,wait=50ms",
    "burst:of=responses,count=160,wait=50ms",
    "ping_storm:rate=500",
    "bdp_storm",
    "flow_pressure:window=0,high=64KiB,period=10ms,to=client",
    "flow_pressure:window=64,to=server",
)
CONTROL = "none"
LINE = re.compile(r"E(\d{4} [\d:.]+) .*Attempting to access current response when it is not ready")
RESAMPLES = 2000


def seconds_to_crash(case: Case, server: TritonServer, seed: int) -> float:
    """Infinite if this crash did not come within the case's limit."""
    with tempfile.TemporaryDirectory() as folder:
        outcome = run_case(case, server, Path(folder), seed)
        line = LINE.search((outcome.folder / "server.log").read_text())
        if outcome.verdict != "crash" or line is None:
            return math.inf
        recording = Recording(outcome.folder)
        first = next(recording.frames(Filter(types=["HEADERS"], peer="client")))
        logged = datetime.strptime(f"{recording.started.year}{line[1]}", "%Y%m%d %H:%M:%S.%f")
        seconds = (logged.replace(tzinfo=timezone.utc) - recording.started).total_seconds() - first.t
        return seconds if seconds <= case.limit else math.inf


def speed_up(control: list[float], arm: list[float], limit: float) -> float:
    """A median beyond the limit counts as the limit."""
    return min(statistics.median(control), limit) / min(statistics.median(arm), limit)


def interval(control: list[float], arm: list[float], limit: float) -> str:
    """The bootstrap's 95% interval."""
    draw = Random(0).choices
    ratios = [speed_up(draw(control, k=len(control)), draw(arm, k=len(arm)), limit) for _ in range(RESAMPLES)]
    cuts = statistics.quantiles(ratios, n=40)
    return f"{cuts[0]:.1f} to {cuts[-1]:.1f}"


@click.command(help=__doc__)
@click.option("--trials", type=click.IntRange(2), default=20, show_default=True)
@click.option("--limit", type=TIME, default="6s", show_default=True)
@click.option("--fault", "faults", multiple=True, default=FAULTS, help="One arm each. May be repeated.")
def main(trials: int, limit: float, faults: tuple[str, ...]) -> None:
    quiet_findings()
    case = find_case("response-not-ready")
    realistic = {"workloads": [case.workloads[0].model_copy(update=REALISTIC)], "limit": limit}
    server = TritonServer(case.triton, models=["streamer"], args=["--grpc-http2-max-ping-strikes=0"])
    times: dict[str, list[float]] = {arm: [] for arm in (CONTROL, *faults)}
    for seed in range(trials):
        for arm, seconds in times.items():
            varied = case.model_copy(update=realistic | {"faults": [] if arm == CONTROL else [arm]})
            seconds.append(seconds_to_crash(varied, server, seed))
            click.echo(f"{seed + 1} of {trials}, {arm}: {seconds[-1]:.3f}", err=True)
    print("| Fault | Crashed | Median | Speed-up | 95% interval |\n| --- | --- | --- | --- | --- |")
    for arm, seconds in times.items():
        crashed, median = sum(map(math.isfinite, seconds)), statistics.median(seconds)
        shown = f"{median:.2f} s" if math.isfinite(median) else f"over {limit:g} s"
        pair = (times[CONTROL], seconds, limit)
        gain = "|" if arm == CONTROL else f"{speed_up(*pair):.1f} | {interval(*pair)}"
        print(f"| `{arm}` | {crashed} of {trials} | {shown} | {gain} |")


if __name__ == "__main__":
    main()
