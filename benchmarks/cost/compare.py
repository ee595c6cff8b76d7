"""Runs each load through each proxy, in shuffled rounds, and prints the medians."""

import contextlib
import random
import statistics
import time
from collections import defaultdict

from benchmarks.cost import proxies
from benchmarks.cost.loads import send
from benchmarks.cost.proxies import ours, running

PEERS = {
    "direct": None,
    "byte relay": proxies.floor,
    "HAProxy": proxies.haproxy,
    "nginx": proxies.nginx,
    "not recording": ours("--no-record"),
    "recording": ours(),
}


def faulty(*specs):
    return {"no fault": ours("--no-record")} | {spec: ours("--no-record", "--fault", spec) for spec in specs}


def measure(load, contenders, triton, rounds):
    upstream = triton.grpc_address if load.grpc else triton.http_address
    samples = defaultdict(lambda: defaultdict(list))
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
                seconds, latencies = send(load, proxy.address)
                time.sleep(0.1)  # The recorder's thread is still at work.
                latencies.sort()
                figures = {
                    "cpu": (proxy.cpu_seconds() - before) / load.units,
                    "rate": load.calls / seconds,
                    "p50": latencies[len(latencies) // 2],
                    "p99": latencies[len(latencies) * 99 // 100],
                    "peak": proxy.peak_bytes(),
                }
                for key, value in figures.items():
                    samples[name][key].append(value)
    return {name: samples[name] for name in contenders}


def table(load, samples, yardstick):
    """Ratios and differences are taken within each round, since the machine's speed drifts between rounds."""

    def paired(name, other, key, combine):
        return statistics.median(map(combine, samples[name][key], samples[other][key]))

    first = next(iter(samples))
    yield f"\n### {load.name}\n"
    yield f"| | CPU, {load.unit} | × {yardstick} | Added p50, ms | Added p99, ms | Calls/s | Peak MiB |"  # noqa: RUF001
    yield "| --- | ---: | ---: | ---: | ---: | ---: | ---: |"
    for name, figures in samples.items():
        ratio = paired(name, yardstick, "cpu", lambda a, b: a / b)
        added = [f"{paired(name, first, key, lambda a, b: a - b) * 1e3:.2f}" for key in ("p50", "p99")]
        cpu, rate = statistics.median(figures["cpu"]), statistics.median(figures["rate"])
        cells = [
            name,
            f"{cpu:.3g}",
            f"{ratio:.2f}",
            *added,
            f"{rate:.4g}",
            f"{max(figures['peak']) / 2**20:.0f}",
        ]
        yield "| " + " | ".join(cells) + " |"
