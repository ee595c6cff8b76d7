"""Many connections, many calls, and what they cost."""

import asyncio
import logging
import time

from benchmarks.soak import mix, payloads
from benchmarks.soak.clients import Http2Client
from benchmarks.soak.load import SAFE, Load
from benchmarks.soak.rig import PATIENCE, rig, until

log = logging.getLogger(__name__)
_ARMED_AT_ONCE = 5
_USUAL_FAULTS = [
    "delay:time=1ms,p=0.02",
    "flow_pressure:window=4KiB,p=0.02",
    "cancel:model=absent",
    "abort:header=absent",
]


async def crowd(report):
    """Waves of connections that all have their streams open at once."""
    connections, streams = report.size(100, 1000), 10
    after = []
    async with rig(report, "delay:time=0..20ms,at=between,p=0.1") as proxy:
        for _ in range(report.size(3, 6)):
            await _wave(report, proxy, connections, streams)
            await proxy.check_baseline(report)
            after.append(proxy.memory)
        report.figure("open at once", f"{connections} connections, {connections * streams} streams")
        report.memory("peak memory", proxy.peak_memory, most=200)
        report.figure("memory after each wave, MiB", [size >> 20 for size in after])
        report.memory("growth from the second wave to the last", after[-1] - after[1], most=20)


async def _wave(report, proxy, connections, streams):
    clients = [await Http2Client.connect(proxy.address) for _ in range(connections)]
    requests = [payloads.request(SAFE, number) for number in range(connections * streams)]
    answers = list(map(payloads.stream_responses, requests))
    calls = [
        client.start(payloads.STREAM, each) for client, each in zip(clients * streams, requests, strict=True)
    ]
    await until(lambda: all(len(call.data) >= len(each) for call, each in zip(calls, answers, strict=True)))
    gauges = await proxy.gauges()
    opened = gauges["open_connections"], gauges["open_calls"]
    report.check(opened == (connections, len(calls)), "all connections and streams are open at once", opened)
    for call in calls:
        call.client.send(call, ())
    await asyncio.wait([call.done for call in calls], timeout=PATIENCE)
    for client in clients:
        client.close()
    correct = sum([await call.done and call.data == each for call, each in zip(calls, answers, strict=True)])
    report.check(correct == len(calls), f"all {len(calls)} streams are correct", correct)


async def million(report):
    """Calls under a changing random mix of all faults."""
    total, specs, began = report.size(3000, 1_000_000), mix.deck(seed=1), time.monotonic()
    async with rig(report) as proxy:
        shape = report.size({"grpc": 2, "streams": 8, "http": 2}, {"grpc": 6, "streams": 40, "http": 6})
        async with Load(proxy.address, **shape, doomed=1, victims=0.03) as load:
            changes, memory = 0, []
            for tenth in report.size([5, 10], range(1, 11)):
                changes += await _churn(proxy, load, specs, total * tenth // 10)
                memory.append(await _rest(report, proxy, load))
                log.info("%d calls, %d MiB", load.calls, memory[-1] >> 20)
        fired = {
            each.labels["fault"]: each.value
            for each in await proxy.samples()
            if each.name == "triton_chaos_fault_fired_total"
        }
        report.figure("calls", f"{load.calls} in {time.monotonic() - began:.0f} s")
        report.figure("the proxy's CPU", f"{proxy.cpu_seconds:.0f} s")
        report.figure("faults", f"{changes} armed, fired {sum(fired.values()):.0f} times")
        report.figure("unselected calls", dict(load.safe))
        report.figure("calls exposed to harm", dict(load.exposed))
        report.figure("memory at each rest, MiB", [size >> 20 for size in memory])
        report.memory("growth from the first rest to the last", memory[-1] - memory[0], most=20)
        report.memory("peak memory", proxy.peak_memory)
    report.check(load.all_correct, "every unselected call is correct", dict(load.safe))
    report.check(load.exposed["failed"], "the faults harm some of the calls that they select")
    idle = sorted(name for name, count in fired.items() if not count)
    report.check(len(idle) <= report.size(len(fired) // 2, 0), "the faults fire", f"not {idle}")


async def _churn(proxy, load, specs, goal):
    """Keeps several faults armed, each for a while of its own. Returns how many it armed."""
    count = 0

    async def one_after_another():
        nonlocal count
        while load.calls < goal or count < len(mix.SPECS) // 2:
            count += 1
            if count % 100 == 0:
                await proxy.samples()  # The metrics see only the last thousand faults that were removed.
            fault = await proxy.admin("add", next(specs))
            await asyncio.sleep(0.03 * (1 + count % 10))
            await proxy.admin("remove", fault)

    await asyncio.gather(*(one_after_another() for _ in range(_ARMED_AT_ONCE)))
    return count


async def _rest(report, proxy, load):
    """With the connections still open, so that what they leak would show. Returns the proxy's memory."""
    await load.pause()

    async def nothing_is_left():
        gauges = await proxy.gauges()
        return not (gauges["open_calls"] or gauges["held_bytes"] or gauges["timers"])

    report.check(await until(nothing_is_left), "no call, byte or timer is left", await proxy.gauges())
    load.resume()
    return proxy.memory


async def scaling(report):
    """CPU per call at ten times the connections, the streams and the faults."""
    connections, streams = report.size((4, 4), (20, 20))
    shapes = {
        "usual": (connections, streams, 1),
        "connections": (10 * connections, streams, 1),
        "streams": (connections, 10 * streams, 1),
        "faults": (connections, streams, 10),
    }
    costs = {name: [] for name in shapes}
    async with rig(report) as proxy:
        for _ in range(report.size(1, 3)):
            for name, shape in shapes.items():
                costs[name].append(await _cost(report, proxy, *shape))
    usual = min(costs.pop("usual"))
    shape = f"{connections} connections of {streams} streams, {len(_USUAL_FAULTS)} faults"
    report.figure(f"CPU per call with {shape}", f"{usual * 1e6:.0f} us")
    # Each call is offered to each fault, so there linear means ten times.
    for name, most in ("connections", 2.5), ("streams", 2.5), ("faults", 10):
        report.bound(f"with ten times the {name}", min(costs[name]) / usual, most, "times")


async def _cost(report, proxy, connections, streams, copies):
    await proxy.admin("replace", _USUAL_FAULTS * copies)
    async with Load(proxy.address, grpc=connections, streams=streams, http=0, sizes=[32]) as load:
        await load.reach(connections * streams)
        cpu, calls = proxy.cpu_seconds, load.calls
        await load.reach(report.size(1500, 12_000))
        cost = (proxy.cpu_seconds - cpu) / max(1, load.calls - calls)
    report.check(load.all_correct, "every call is correct", dict(load.safe))
    await proxy.check_baseline(report)
    return cost
