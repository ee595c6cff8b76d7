"""How often does `replay --wire` make a recorded failure happen again?

    python benchmarks/replay.py [--tries 10] [--seconds 30] [--only fault|control] [CASE ...]
    python benchmarks/replay.py --cost

Each try makes a new recording on one fresh server, and loops it on another with no client code and no fault
but the recorded ones on the server. The control does the same with a recording of the same workload without the
fault. Where that is a pause, both sides stop after the same number of calls.
"""

import argparse
import json
import logging
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from triton_chaos import ChaosProxy, Recording, TritonServer, Watch
from triton_chaos.clients.run import ClientRun
from triton_chaos.clients.workload import Workload
from triton_chaos.lab.server import Server
from triton_chaos.replay import replay

STREAMS = Workload(
    kind="grpc_stream",
    model="streamer",
    connections=8,
    requests_per_stream=4,
    inputs=[{"name": "INPUT", "datatype": "UINT8", "shape": [16]}],
    parameters={"count": 5, "interval_ms": 1},
)
EVENTS = Workload(
    kind="generate_stream",
    model="tokens",
    inputs=[{"name": "text_input", "datatype": "BYTES", "data": ["one two three"]}],
)
FLAGS_ONLY = Workload(
    kind="grpc_stream",
    model="streamer",
    calls=20,
    inputs=[{"name": "INPUT", "datatype": "UINT8", "shape": [16]}],
    parameters={"count": 0},
)
PAUSE = "pause:site=PutTaskBackToQueue@ModelStreamInferHandler::StreamInferResponseComplete,time=3ms"
CASES = {
    "response-not-ready-paused": ("2.46", FLAGS_ONLY, PAUSE),
    "stream-cancel": ("2.51", STREAMS, "cancel:after=1..20"),
    "sse-disconnect": ("2.39", EVENTS, "cancel:after=1"),
}
STEADY = "bandwidth:rate=20MB/s,to=both"
"""So that the recorder keeps up with a large message, and has all of it."""
FAULT_SECONDS, CONTROL_SECONDS = 30.0, 2.0
# A child's ru_maxrss starts at its parent's size, and VmHWM does not.
MEASURED = """
import atexit, sys, time
from triton_chaos.cli import main
peak = lambda: open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]
atexit.register(lambda: print(time.process_time(), peak(), file=sys.stderr))
main()
"""
WATCH = Watch(stall_after=5.0)


def record(folder: Path, release: str, workload: Workload, faults: list[str], seed: int) -> str:
    """Until the first finding, which it describes. The proxy stops with calls in flight."""
    with TritonServer(release, models=[workload.model]) as server:
        proxy = ChaosProxy(server, faults=faults, seed=seed, record=folder, watch=WATCH)
        with proxy, ClientRun([workload], Server(proxy.grpc_address), 60) as clients:
            deadline = time.monotonic() + (FAULT_SECONDS if faults or workload.calls else CONTROL_SECONDS)
            while not proxy.findings and clients.running and time.monotonic() < deadline:
                time.sleep(0.02)
            if not clients.running:
                proxy.check()
            proxy.stop()
            first = next((f"{each.kind} at {each.t:.1f} s" for each in proxy.findings), "no finding")
    return f"{first}, {proxy.summary()['requests']} requests"


def measure(case: str, control: bool, tries: int, seconds: float) -> None:
    release, workload, fault = CASES[case]
    endings, times, requests, differed = Counter[str](), [], 0, 0
    for seed in range(tries):
        with tempfile.TemporaryDirectory() as folder:
            original = record(Path(folder), release, workload, [] if control else [fault], seed)
            server = TritonServer(release, models=[workload.model])
            loop = True
            if workload.calls:
                loop = math.ceil(workload.calls / max(1, len(list(Recording(folder).requests()))))
            result = replay(folder, server, wire=True, loop=loop, duration=seconds, watch=WATCH)
        kinds = [finding.kind for finding in result.findings]
        ending = (
            "crash" if "crash" in kinds else "hang" if any("stuck" in kind for kind in kinds) else "survived"
        )
        endings[ending] += 1
        print(
            f"  recorded {original}; replayed: {ending} at {result.seconds:.1f} s, {result.requests} requests",
            file=sys.stderr,
            flush=True,
        )
        times += [result.findings[0].t] if ending != "survived" else []
        requests, differed = requests + result.requests, differed + result.differed
    took = f", median {statistics.median(times):.1f} s, longest {max(times):.1f} s" if times else ""
    print(
        f"{case}, {'control' if control else fault}: {len(times)} of {tries} {dict(endings)}{took};"
        f" {requests} requests, {differed} differed",
        flush=True,
    )


def measure_cost() -> None:
    """Whether memory grows with the size of one message. recordings.py varies the number of calls."""
    for calls, size in [(500, 2**18), (1, 2 * 10**7), (1, 2 * 10**8)]:
        tensor = {"name": "INPUT", "datatype": "UINT8", "shape": [size]}
        connections = min(calls, 4)
        workload = Workload(
            kind="grpc_unary",
            model="echo",
            connections=connections,
            calls=calls // connections,
            inputs=[tensor],
        )
        with tempfile.TemporaryDirectory() as folder, TritonServer("2.51", models=["echo"]) as server:
            with (
                ChaosProxy(server, record=folder, watch=None, faults=[STEADY] * (size > 2**20)) as proxy,
                ClientRun([workload], Server(proxy.grpc_address), 7200) as clients,
            ):
                clients.wait()
            options = ["--upstream", server.grpc_address, "--speed", "max", "--json"]
            command = [sys.executable, "-c", MEASURED, "replay", folder, *options]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            result, (seconds, peak) = json.loads(done.stdout), map(float, done.stderr.split()[-2:])
            stored = sum(path.stat().st_size for path in Path(folder).iterdir())
        print(
            f"{result['requests']} requests of {size} bytes, {stored / 2**20:.0f} MiB: {result['matched']} matched,"
            f" {seconds:.1f} s of CPU, {peak / 1024:.0f} MiB at the peak",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--tries", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--only", choices=["fault", "control"])
    parser.add_argument("--cost", action="store_true", help="measure memory and CPU instead")
    options = parser.parse_args()
    if options.cost:
        measure_cost()
        return
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"unknown case {unknown.pop()!r}")
    logging.disable(logging.ERROR)
    for case in options.cases or CASES:
        for kind in [options.only] if options.only else ["fault", "control"]:
            measure(case, kind == "control", options.tries, options.seconds)


if __name__ == "__main__":
    main()
