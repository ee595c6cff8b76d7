"""The workloads, and h2load, which sends them."""

import json
import re
import subprocess
import tempfile
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

import grpc

from tests.support import messages

MIB = 1 << 20
HTTP_BODY = json.dumps(
    {"inputs": [{"name": "INPUT", "datatype": "UINT8", "shape": [16], "data": [1] * 16}]}
).encode()


@dataclass(frozen=True)
class Load:
    name: str
    body: bytes
    calls: int
    units: float
    """What its CPU time is divided by."""
    unit: str = "µs/call"
    path: str = messages.UNARY
    at_a_time: int = 1
    least_bytes: int = 16
    """Each call must bring back this much, so that errors cannot pass for speed."""
    unique_header: bool = False

    @property
    def grpc(self):
        return self.path.startswith("/inference.")


def small(name, calls, **options):
    return Load(name, messages.request(data=bytes(16)), calls, calls / 1e6, least_bytes=50, **options)


def tensors(size, calls):
    body = messages.request(data=bytes(size))
    return Load(f"{size // MIB} MiB tensors", body, calls, 2 * size * calls / 1e9, "s/GB", least_bytes=size)


def all_loads():
    stream = messages.request("streamer", "r", bytes(16), count=20_000)
    return [
        small("unary, 1 at a time", 2000),
        small("unary, 32 at a time", 5000, at_a_time=32),
        Load("20,000 responses", stream, 1, 0.02, "µs/response", messages.STREAM, least_bytes=20_000 * 50),
        tensors(4 * MIB, 30),
        tensors(24 * MIB, 6),
        Load("HTTP/1.1", HTTP_BODY, 2000, 0.002, path="/v2/models/echo/infer", least_bytes=100),
        small("unique header", 2000, unique_header=True),
    ]


def send(load, address, calls=None):
    """Returns the seconds that it took, and each call's latency in seconds."""
    calls = calls or load.calls
    if load.unique_header:
        return _send_with_unique_headers(load, address, calls)
    with tempfile.TemporaryDirectory() as name:
        folder, url = Path(name), f"http://{address}{load.path}"
        (folder / "body").write_bytes(load.body)
        command = ["h2load", "-n", str(calls), "-m", str(load.at_a_time), "-d", "body", "--log-file", "log"]
        command += ["-H", "content-type: application/grpc", "-H", "te: trailers"] if load.grpc else ["--h1"]
        command.append(url)
        output = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, timeout=300, check=True
        ).stdout
        latencies = [int(line.split()[2]) / 1e6 for line in (folder / "log").read_text().splitlines()]
    received = int(re.search(r"\((\d+)\) data", output)[1])
    if f"{calls} succeeded" not in output or received < calls * load.least_bytes:
        raise SystemExit(f"{load.name} through {address} failed:\n{output}")
    value, unit = re.search(r"finished in ([\d.]+)(us|ms|s)", output).groups()
    return float(value) * {"us": 1e-6, "ms": 1e-3, "s": 1}[unit], latencies


def _send_with_unique_headers(load, address, calls):
    """h2load cannot vary a header, so grpcio sends these."""
    latencies = []
    with grpc.insecure_channel(address) as channel:
        infer = channel.unary_unary(load.path)
        for _ in range(calls):
            began = time.perf_counter()
            infer(load.body[5:], metadata=[("x-request-id", str(uuid.uuid4()))], wait_for_ready=True)
            latencies.append(time.perf_counter() - began)
    return sum(latencies), latencies
