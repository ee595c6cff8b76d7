"""Runs a load through each proxy, in shuffled rounds, and compares their CPU time."""

import contextlib
import operator
import random
import statistics
import time

from benchmarks.cost.loads import send
from benchmarks.cost.proxies import running
from triton_chaos.record.writer import WAKE_SECONDS


def measure(load, contenders, triton, rounds):
    """By contender: its CPU time in each round, and its peak memory."""
    upstream = triton.grpc_address if load.grpc else triton.http_address
    cpu = {name: [] for name in contenders}
    with contextlib.ExitStack() as stack:
        started = {
            name: stack.enter_context(running(each, upstream, load.grpc)) for name, each in contenders.items()
        }
        for proxy in started.values():
            send(load, proxy.address, max(load.at_a_time, load.calls // 10))
        for number in range(rounds):
            for name in random.Random(number).sample(list(started), len(started)):
                proxy = started[name]
                before = proxy.cpu_seconds()
                send(load, proxy.address)
                time.sleep(1.25 * WAKE_SECONDS)  # The recorder's thread has yet to write the last of it.
                cpu[name].append((proxy.cpu_seconds() - before) / load.units)
        return cpu, {name: proxy.peak_bytes() for name, proxy in started.items()}


def ratio(these, those):
    """The median, the lowest and the highest. Each is within one round, since the machine's speed drifts."""
    ratios = sorted(map(operator.truediv, these, those))
    return f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"


def heading(*columns):
    return ["", row(*columns), row("---", *["---:"] * (len(columns) - 1))]


def row(*cells):
    return "| " + " | ".join(cells) + " |"
