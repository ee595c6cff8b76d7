"""The workloads, and h2load, which sends them."""

import json
import re
import subprocess
import tempfile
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
    stream = messages.request("streamer", "r", bytes(16), count=10_000)
    return [
        small("One unary call at a time", 4000),
        small("32 unary calls at once", 4800, at_a_time=32),
        Load("A token stream", stream, 1, 0.01, "µs/response", messages.STREAM, least_bytes=10_000 * 50),
        tensors(4 * MIB, 30),
        Load("HTTP/1.1", HTTP_BODY, 4000, 0.004, path="/v2/models/echo/infer", least_bytes=100),
        small("A unique header on each call", 2000, unique_header=True),
    ]


def send(load, address, calls=None):
    calls = calls or load.calls
    if load.unique_header:
        _send_with_unique_headers(load, address, calls)
        return
    with tempfile.TemporaryDirectory() as name:
        folder, url = Path(name), f"http://{address}{load.path}"
        (folder / "body").write_bytes(load.body)
        command = ["h2load", "-n", str(calls), "-m", str(load.at_a_time), "-d", "body"]
        command += ["-H", "content-type: application/grpc", "-H", "te: trailers"] if load.grpc else ["--h1"]
        command.append(url)
        output = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, timeout=300, check=True
        ).stdout
    received = int(re.search(r"\((\d+)\) data", output)[1])
    if f"{calls} succeeded" not in output or received < calls * load.least_bytes:
        raise SystemExit(f"{load.name} through {address} failed:\n{output}")


def _send_with_unique_headers(load, address, calls):
    """h2load cannot vary a header, so grpcio sends these."""
    with grpc.insecure_channel(address) as channel:
        infer = channel.unary_unary(load.path)
        for _ in range(calls):
            infer(load.body[5:], metadata=[("x-request-id", str(uuid.uuid4()))], wait_for_ready=True)
