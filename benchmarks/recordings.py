"""What large recordings cost to inspect, report, export and replay. Prints the table of docs/recordings.md.

    python benchmarks/recordings.py [--scale 0.1] [--browser]

A moment of real traffic to a real Triton is recorded, and repeated with later times and new connections up to
each size. A replay goes to a scripted server that gives the recorded answers, since Triton would take hours.
The full size takes about an hour. It needs Linux, 3 GiB of temporary space, and for --browser `chromedriver`.
"""

import argparse
import asyncio
import contextlib
import itertools
import math
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from selenium import webdriver

from triton_chaos import ChaosProxy
from triton_chaos.clients.run import ClientRun
from triton_chaos.clients.workload import Workload
from triton_chaos.lab.server import Server, TritonServer
from triton_chaos.record import Recording, events
from triton_chaos.record.calls import calls
from triton_chaos.record.scan import Scan
from triton_chaos.record.store import write_recording
from triton_chaos.serve.thread import LoopThread
from triton_chaos.wire import grpc
from triton_chaos.wire.headers import Headers
from triton_chaos.wire.http2 import frames
from triton_chaos.wire.http2.blocks import encode_block
from triton_chaos.wire.limits import MIB

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# A child starts with its parent's peak memory, so a small parent does the measuring.
METER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)
"""
CLICK_AND_DRAW = """(id) => {
  document.getElementById(id).click();
  return new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
}"""
OPENING = encode_block(Headers([(b":status", b"200"), (b"content-type", b"application/grpc")]))
TRAILERS = encode_block(Headers([(b"grpc-status", b"0")]))
READY = grpc.framed(b"\x08\x01")


class ScriptedServer(asyncio.Protocol):
    """Gives each small request its recorded answer, and says "ready" to the watchdog's probes."""

    def __init__(self, answers: dict[bytes, bytes]) -> None:
        self.answers, self.unread, self.pos = answers, b"", len(frames.PREFACE)

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.write = transport.write
        self.write(frames.settings([]) + frames.window_update(0, 2**30))

    def data_received(self, data: bytes) -> None:
        data, pos, out = self.unread + data, self.pos, []
        while pos + 9 <= len(data):
            word, flags, stream = frames.HEADER.unpack_from(data, pos)
            if (stop := pos + 9 + (word >> 8)) > len(data):
                break
            kind, payload, pos = word & 0xFF, data[pos + 9 : stop], stop
            if kind == frames.DATA and payload:
                out.append(frames.header_frames(stream, OPENING, end_stream=False))
                out.append(frames.frame(frames.DATA, 0, stream, self.answers.get(payload, READY)))
                out.append(frames.header_frames(stream, TRAILERS, end_stream=True))
            elif kind in (frames.SETTINGS, frames.PING) and not flags & frames.ACK:
                out.append(frames.frame(kind, frames.ACK, 0, payload * (kind == frames.PING)))
        self.unread, self.pos = data[pos:], max(0, pos - len(data))
        self.write(b"".join(out))


@contextlib.contextmanager
def scripted_server(seed: Path) -> Iterator[str]:
    pairs = ((call.requests[0].data, call.responses[0].data) for call in calls(Scan(seed)))
    answers = {grpc.framed(request): grpc.framed(response) for request, response in pairs}

    async def listen() -> asyncio.Server:
        return await asyncio.get_running_loop().create_server(lambda: ScriptedServer(answers), "127.0.0.1", 0)

    with contextlib.closing(LoopThread()) as thread:
        server = thread.run(listen())
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        thread.call(server.close)


def workload(kind: str, model: str, size: int, **more: object) -> Workload:
    inputs = [{"name": "INPUT", "datatype": "UINT8", "shape": [size]}]
    return Workload.model_validate({"kind": kind, "model": model, "inputs": inputs, **more})


def record(server: TritonServer, folder: Path, load: Workload) -> Path:
    """Large messages are slowed, so that the recorder keeps up and has all of them."""
    faults = ["bandwidth:rate=20MB/s,to=both"] * (load.inputs[0].size > MIB)
    with (
        ChaosProxy(server, record=folder, watch=None, faults=faults) as proxy,
        ClientRun([load], Server(proxy.grpc_address, proxy.http_address), 600) as run,
    ):
        while run.running:
            time.sleep(0.05)
    return folder


def repeated(seed: Path, copies: int) -> Iterator[events.Chunk | events.Event]:
    rows = [row for row in Scan(seed) if hasattr(row, "conn") and not isinstance(row, events.Positioned)]
    seconds, connections = rows[-1].t - rows[0].t, max(row.conn for row in rows)
    for copy in range(copies):
        yield events.Checkpoint(rows[0].t + copy * seconds, [])
        yield from (
            row._replace(t=row.t + copy * seconds, conn=row.conn + copy * connections) for row in rows
        )
    yield events.Note(end := rows[0].t + copies * seconds, "finding", {"kind": "crash"})
    yield events.End(end)


def cost(*arguments: object) -> str:
    """CPU time and peak memory."""
    command = [sys.executable, "-c", METER, sys.executable, "-m", "triton_chaos", *map(str, arguments)]
    seconds, peak = subprocess.check_output(command, text=True).split()
    return f"{float(seconds):.1f} s, {int(peak) / 1024:.0f} MiB"


def in_browser(page_path: Path) -> str:
    """CPU time of the page's process, which other work on the machine disturbs less than it does the clock."""
    options = webdriver.ChromeOptions()
    for argument in ("--headless", "--no-sandbox", "--window-size=1400,1700", *OFFLINE):
        options.add_argument(argument)
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        browser.get(page_path.as_uri())
        while browser.execute_script("return document.body.dataset.state") == "loading":
            time.sleep(0.2)
        browser.execute_cdp_cmd("Performance.enable", {})
        readings = []
        for button in ["zoom-all", *["zoom-in"] * 15, *["zoom-out"] * 15]:
            browser.execute_script(f"return ({CLICK_AND_DRAW})(arguments[0])", button)
            metrics = browser.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
            readings.append(next(each["value"] for each in metrics if each["name"] == "ProcessTime"))
    times = [1000 * (after - before) for before, after in itertools.pairwise(readings)]
    redraw = f"median {statistics.median(times):.0f} ms, longest {max(times):.0f} ms"
    return f"{page_path.stat().st_size / MIB:.1f} MiB | {readings[0]:.1f} s | {redraw}"


def measure(name: str, seed: Path, copies: int, scratch: Path, browser: bool) -> None:
    folder, page = scratch / "recording", scratch / "report.html"
    write_recording(folder, repeated(seed, copies), started=time.time(), meta={})
    listed = list(Recording(seed).requests())
    last = max(
        (row for row in Scan(folder, chunks=False) if isinstance(row, events.Opened)),
        key=lambda row: row.conn,
    )
    costs = [
        cost("inspect", folder),
        cost("inspect", folder, "--requests", "--conn", last.conn, "--stream", 1),
        cost("inspect", folder, "--before-finding", "60s"),
        cost("report", folder, "-o", page),
    ]
    for blank in ([], ["--blank-tensors"]):
        costs.append(cost("export", folder, "-o", scratch / "copy", *blank))
        shutil.rmtree(scratch / "copy")
    if listed[0].request_bytes < frames.SAFE_FRAME_SIZE:
        with scripted_server(seed) as address:
            costs.append(cost("replay", folder, "--upstream", address, "--speed", "max"))
    else:
        costs.append("")
    costs += [in_browser(page)] if browser else []
    print(
        f"| {copies * len(listed):,} {name}, {size_of(folder) / MIB:.0f} MiB | {' | '.join(costs)} |",
        flush=True,
    )
    shutil.rmtree(folder)


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.iterdir())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="of a million requests, and of 1 GiB")
    parser.add_argument("--browser", action="store_true", help="add the page's size, load and redraw")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        with TritonServer("2.51", models=["echo"]) as server:
            small = record(
                server, scratch / "small", workload("grpc_unary", "echo", 384, connections=4, calls=250)
            )
            large = record(server, scratch / "large", workload("grpc_unary", "echo", 4 * MIB, calls=4))
            huge = record(server, scratch / "huge", workload("grpc_unary", "echo", 200_000_000, calls=1))
        print(
            "| Requests | `inspect` | One request | The last minute | `report` | `export` | Blanked | `replay` |"
        )
        for label, seed, copies in (
            ("of 384 bytes", small, 1000),
            ("of 4 MiB", large, 1024 * MIB / size_of(large)),
        ):
            for share in (0.1, 1):
                measure(label, seed, math.ceil(copies * share * options.scale), scratch, options.browser)
        measure("of 200 MB", huge, 1, scratch, options.browser)


if __name__ == "__main__":
    main()
