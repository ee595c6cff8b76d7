"""Peak memory while huge messages pass and while readers stall. Each case has a proxy of its own, which records."""

import asyncio
import contextlib
import functools

from benchmarks.soak import payloads
from benchmarks.soak.clients import Http1Client, Http2Client
from benchmarks.soak.endpoint import HUGE_WINDOW, USUAL_WINDOW
from benchmarks.soak.load import Load
from benchmarks.soak.rig import PATIENCE, rig, until
from triton_chaos.wire import grpc, limits
from triton_chaos.wire.limits import MIB

_PATH = "/v2/models/large/"
_HOLD_BOTH = ["delay:time=1s,model=large", "delay:time=1s,at=first,model=large"]
_LARGE = {
    "gRPC, 1 MiB windows": ("grpc", USUAL_WINDOW, []),
    "gRPC, 2 GiB windows": ("grpc", HUGE_WINDOW, []),
    "gRPC, 2 GiB windows, held by delay": ("grpc", HUGE_WINDOW, _HOLD_BOTH),
    "gRPC, 2 GiB windows, under latency": ("grpc", HUGE_WINDOW, ["latency:time=5ms,to=both"]),
    "HTTP/1.1": ("http", USUAL_WINDOW, []),
    "HTTP/1.1, held by delay": ("http", USUAL_WINDOW, _HOLD_BOTH),
}
_HOLD = "delay:time=forever,at=first,model=large"
_STALLS = {
    # The protocol, the number of connections, and the fault that stalls them. Without one the client does.
    "gRPC, socket unread": ("grpc", 1, None),
    "gRPC, socket unread, 100 connections": ("grpc", 100, None),
    "gRPC, slow_reader": ("grpc", 1, "slow_reader:stall=forever,model=large"),
    "gRPC, held by delay": ("grpc", 1, _HOLD),
    "gRPC, held by delay, 100 connections": ("grpc", 100, _HOLD),
    "events, socket unread": ("http", 1, None),
    "events, held by delay, 100 connections": ("http", 100, _HOLD),
}


async def large(report):
    """One huge message each way."""
    size = report.size(96 * MIB, 1024 * MIB)
    expected = bytes(payloads.Digest(payloads.large_message(size)))
    report.figure("message", f"{size >> 20} MiB")
    for name in report.size(["gRPC, 2 GiB windows, held by delay", "HTTP/1.1"], _LARGE):
        protocol, window, faults = _LARGE[name]
        async with rig(report, *faults, window=window) as proxy:
            exchange = functools.partial(_large_grpc, window=window) if protocol == "grpc" else _large_http
            digests = await asyncio.wait_for(exchange(proxy.address, size), 10 * PATIENCE)
            report.check(digests == (expected, expected), f"{name}: both messages arrive intact", digests)
            report.memory(name, proxy.peak_memory)


async def _large_grpc(address, size, window):
    with contextlib.closing(await Http2Client.connect(address, window=window)) as client:
        up, digest = (
            client.start(payloads.UNARY, payloads.large_message(size), (), mode="digest"),
            payloads.Digest(),
        )
        await up.done
        await client.start(
            payloads.UNARY, payloads.request("large", 0), (), mode=str(size), sink=digest.add
        ).done
    return bytes(up.data[grpc.PREFIX.size :]), bytes(digest)


async def _large_http(address, size):
    up, digest = bytearray(), payloads.Digest()
    with contextlib.closing(await Http1Client.connect(address)) as client:
        await client.post(
            _PATH + "infer", list(payloads.large_message(size)), up.extend, "x-soak: digest\r\n"
        )
        await client.post(_PATH + "infer", [b"{}"], digest.add, f"x-soak: {size}\r\n")
    return bytes(up), bytes(digest)


async def stall(report):
    """Endless streams with 2 GiB windows that nobody reads, while other connections carry on."""
    for name in report.size(["gRPC, held by delay", "events, socket unread"], _STALLS):
        protocol, count, fault = _STALLS[name]
        async with rig(report, *filter(None, [fault]), window=HUGE_WINDOW) as proxy:
            readers = [
                await _Reader.start(proxy.address, protocol, reading=bool(fault)) for _ in range(count)
            ]
            held = await _plateau(proxy, report.size(0.5, 3))
            async with Load(proxy.address) as others:
                await others.reach(500)
            report.check(others.all_correct, f"{name}: other connections carry on", dict(others.safe))
            # Each connection may have one read in hand when the budget runs out.
            report.check(held <= limits.HELD_BYTES + count * MIB, f"{name}: the budget holds", held)
            await proxy.admin("clear")
            for reader in readers:
                reader.resume(beyond=held // count + 2 * MIB)
            await _drained(readers)
            intact = sum(reader.satisfied and reader.intact for reader in readers)
            report.check(intact == count, f"{name}: all {count} streams go on, intact", intact)
            for reader in readers:
                reader.client.close()
            report.memory(f"{name} ({held / MIB:.1f} MiB held)", proxy.peak_memory)


async def _drained(readers):
    """Waits until all have had enough, or none gets any more."""
    before = None
    while before != (before := sum(reader.size for reader in readers)):
        if await until(lambda: all(reader.satisfied for reader in readers)):
            return


async def _plateau(proxy, seconds):
    """The bytes held, once they have stood still for that long."""
    before, held = None, await proxy.gauge("held_bytes")
    while held != before and held < 4 * limits.HELD_BYTES:
        await asyncio.sleep(seconds)
        before, held = held, await proxy.gauge("held_bytes")
    return held


class _Reader:
    """Checks that an endless stream is one unit over and over, and stops reading once it has had enough."""

    def __init__(self, client, unit):
        self.client, self.intact = client, True
        self._unit, self.size, self._goal = unit, 0, float("inf")

    @classmethod
    async def start(cls, address, protocol, *, reading):
        if protocol == "grpc":
            reader = cls(await Http2Client.connect(address, window=HUGE_WINDOW), payloads.ENDLESS_RESPONSE)
            reader.client.start(
                payloads.STREAM, payloads.request("large", 0), (), mode="endless", sink=reader._add
            )
        else:
            reader = cls(await Http1Client.connect(address), payloads.ENDLESS_EVENT)
            post = reader.client.post(_PATH + "generate_stream", [b"{}"], reader._add, "x-soak: endless\r\n")
            reader._task = asyncio.create_task(post)
        if not reading:
            reader._goal = 1
        return reader

    @property
    def satisfied(self):
        return self.size >= self._goal

    def resume(self, beyond):
        self._goal = self.size + beyond
        self.client.transport.resume_reading()

    def _add(self, data):
        start = self.size % len(self._unit)
        self.intact &= (self._unit * (2 + len(data) // len(self._unit))).startswith(data, start)
        self.size += len(data)
        if self.satisfied and not self.client.transport.is_closing():
            self.client.transport.pause_reading()
