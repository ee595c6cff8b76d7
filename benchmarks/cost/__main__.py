"""Prints the tables of docs/performance.md."""

import dataclasses
import shutil
import statistics
import subprocess
import sys
import time

import click

from benchmarks.cost import timing
from benchmarks.cost.compare import PEERS, faulty, measure, table
from benchmarks.cost.loads import all_loads
from benchmarks.cost.proxies import ours, running
from triton_chaos import TritonServer

IDLE_FAULTS = ("cancel:model=other", "delay:model=other", "abort:model=other", "cancel:header=x-other")
FIRING_FAULTS = ("bdp_storm", "flow_pressure", "slow_reader:rate=1GiB/s", "cancel:after=1")


def peers(rounds):
    with TritonServer("2.51", models=["echo", "streamer"]) as triton:
        for load in all_loads():
            yield from table(load, measure(load, PEERS, triton, rounds), "HAProxy")


def faults(rounds):
    load = dataclasses.replace(all_loads()[0], name="Faults, on unary calls 1 at a time")
    with TritonServer("2.51", models=["echo"]) as triton:
        yield from table(
            load, measure(load, faulty(*IDLE_FAULTS, *FIRING_FAULTS), triton, rounds), "no fault"
        )


def start(rounds):
    helping, listening = [], []
    for _ in range(rounds):
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "triton_chaos", "--help"], capture_output=True, check=True)
        helping.append(time.perf_counter() - began)
        with running(ours(), "127.0.0.1:1") as proxy:
            listening.append(proxy.start_seconds)
    yield f"\n`--help`: {statistics.median(helping):.2f} s. Until listening: {statistics.median(listening):.2f} s."


PARTS = {"peers": peers, "faults": faults, "timing": lambda rounds: timing.table(), "start": start}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--rounds", default=5, show_default=True)
def main(parts, rounds):
    if missing := [program for program in ("h2load", "haproxy", "nginx") if not shutil.which(program)]:
        raise SystemExit(
            f"{', '.join(missing)} not found: apt-get install nghttp2-client haproxy nginx-light"
        )
    for part in parts or PARTS:
        for line in PARTS[part](rounds):
            print(line, flush=True)


main()
