"""Responses and outcomes in a form that does not depend on their encoding, and how two responses differ."""

import json
import math
import struct
import zlib
from typing import Any, Final, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from tritonclient.grpc.service_pb2 import ModelInferResponse, ModelStreamInferResponse

from triton_chaos.record.calls import CONNECTION_LOST, IN_FLIGHT, UNRECORDED, Call
from triton_chaos.record.contents import read_response
from triton_chaos.record.messages import Message
from triton_chaos.replay.plan import Tolerance
from triton_chaos.wire.headers import Headers

_DTYPES: Final = {"BOOL": "?", "FP16": "<f2", "FP32": "<f4", "FP64": "<f8", "BF16": "<u2"} | {
    f"{kind}{8 * size}": f"<{code}{size}"
    for kind, code in (("INT", "i"), ("UINT", "u"))
    for size in (1, 2, 4, 8)
}
_LENGTH = struct.Struct("<I")
_LARGEST_MESSAGE = 2**31
_READINESS = ("ServerLive", "ServerReady", "ModelReady")
_NOT_OUTPUTS = {"id", "model_name", "model_version", "sequence_id", "sequence_start", "sequence_end"}
_UNFINISHED = (IN_FLIGHT, UNRECORDED, "CANCELLED", "DEADLINE_EXCEEDED")
_BROKEN = ("RST_STREAM", CONNECTION_LOST, "refused by GOAWAY")
_SHOWN = 80


class Output(NamedTuple):
    name: str
    datatype: str
    shape: tuple[int, ...]
    data: bytes | str
    """Raw contents, or JSON text."""


class Answer(NamedTuple):
    """One response. Equal ones hash alike."""

    id: str = ""
    model: str | None = None
    error: str | None = None
    final: bool = False
    outputs: tuple[Output, ...] | None = ()
    """None if their contents were not recorded."""

    @property
    def size(self) -> int:
        return sum(len(each.data) for each in self.outputs or ())


class Outcome(NamedTuple):
    status: str
    error: str | None = None
    whole: bool = False
    """The server ended the call, having said all that it had to say."""

    @classmethod
    def of(cls, call: Call, error: str | None) -> "Outcome":
        """`error` is that of its last response."""
        error = call.error or error
        broken = call.status in _UNFINISHED or call.abandoned or (call.error or "").startswith(_BROKEN)
        return cls(call.status, error, not broken and not is_from_proxy(error))

    def __str__(self) -> str:
        return f"{self.status} ({self.error[:200]})" if self.error else self.status


def is_from_proxy(error: str | None) -> bool:
    return (error or "").startswith("triton-chaos-proxy: ")


def item_size(datatype: str) -> int:
    """For BYTES, that of an empty string."""
    return np.dtype(_DTYPES[datatype]).itemsize if datatype in _DTYPES else _LENGTH.size


def is_encoded(headers: Headers) -> bool:
    return headers.get("content-encoding").lower() in ("gzip", "deflate")


def inflate(data: bytes) -> bytes:
    """Data that is neither gzip nor deflate comes back as it is."""
    try:
        return zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(data, _LARGEST_MESSAGE)
    except zlib.error:
        return data


def json_length(headers: Headers, body: bytes) -> int:
    length = headers.get("inference-header-content-length")
    return int(length) if length.isdecimal() and len(length) < 19 else len(body)


def read_answer(message: Message, call: Call, *, values: bool = True) -> Answer:
    """Statistics, metadata and the like differ by nature, so their answers all read alike."""
    asked, headers = call.request_headers, call.response_headers
    assert headers
    if not asked.endpoint and not headers.failed:
        ready = Output("ready", "", (), json.dumps(message.size > 0))
        return Answer(outputs=(ready,) if asked.method in _READINESS else ())
    if message.omitted or message.headless or not values or headers.failed:
        contents = read_response(message, headers, asked)
        outputs = () if headers.failed else None
        return Answer(contents.id, contents.model, contents.error, contents.final, outputs)
    data = inflate(message.data) if message.compressed or is_encoded(headers) else message.data
    try:
        if asked.is_grpc:
            return _from_grpc(data, streamed=asked.endpoint == "stream")
        length = json_length(headers, data)
        body = json.loads(data[:length].strip().removeprefix(b"data:"))
        return _from_infer(body, data, length) if asked.method == "infer" else _from_generate(body)
    except (DecodeError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return Answer(outputs=(Output("body", "UINT8", (len(data),), data),))


def _from_grpc(data: bytes, *, streamed: bool) -> Answer:
    wrapper = ModelStreamInferResponse.FromString(data) if streamed else None
    response = wrapper.infer_response if wrapper else ModelInferResponse.FromString(data)
    raw, outputs = list(response.raw_output_contents), []
    for index, each in enumerate(response.outputs):
        typed = (value for _, values in each.contents.ListFields() for value in values)
        contents = raw[index] if index < len(raw) else json.dumps(list(typed), default=repr)
        outputs.append(Output(each.name, each.datatype, tuple(each.shape), contents))
    error = (wrapper.error_message or None) if wrapper else None
    flag = response.parameters.get("triton_final_response")
    final = error is not None if flag is None else flag.bool_param
    return Answer(response.id, response.model_name or None, error, final, _by_name(outputs))


def _from_infer(body: dict[str, Any], data: bytes, pos: int) -> Answer:
    outputs = []
    for each in body["outputs"]:
        size = each.get("parameters", {}).get("binary_data_size")
        contents = json.dumps(each.get("data")) if size is None else data[pos : pos + size]
        pos += size or 0
        outputs.append(
            Output(str(each["name"]), str(each["datatype"]), tuple(map(int, each["shape"])), contents)
        )
    return Answer(outputs=_by_name(outputs))


def _from_generate(body: dict[str, Any]) -> Answer:
    if "error" in body:
        return Answer(error=str(body["error"]))
    names = body.keys() - _NOT_OUTPUTS
    return Answer(outputs=_by_name([Output(name, "", (), json.dumps(body[name])) for name in names]))


def _by_name(outputs: list[Output]) -> tuple[Output, ...]:
    return tuple(sorted(outputs, key=lambda each: each.name))


def difference(recorded: Answer, live: Answer, tolerance: Tolerance) -> str | None:
    """The first thing that tells them apart. The words of errors do not, since they hold ids and addresses."""
    if (recorded.error is None) != (live.error is None):
        return f"{_kind(live)}, recorded {_kind(recorded)}"
    if recorded.outputs is None or live.outputs is None or recorded.outputs == live.outputs:
        return None
    then, now = ([each.name for each in outputs] for outputs in (recorded.outputs, live.outputs))
    if then != now:
        return f"outputs {now}, recorded {then}"
    for old, new in zip(recorded.outputs, live.outputs, strict=True):
        if (old.datatype, old.shape) != (new.datatype, new.shape):
            return (
                f"{new.name} is {new.datatype} {list(new.shape)}, recorded {old.datatype} {list(old.shape)}"
            )
        if old.data != new.data and (found := _in_contents(old, new, tolerance)):
            return new.name + found
    return None


def _kind(answer: Answer) -> str:
    return "a response" if answer.error is None else f"an error ({answer.error[:200]})"


def _in_contents(old: Output, new: Output, tolerance: Tolerance) -> str | None:
    then, now = _elements(old), _elements(new)
    if not (isinstance(then, np.ndarray) and isinstance(now, np.ndarray) and then.shape == now.shape):
        plain = (each.tolist() if isinstance(each, np.ndarray) else each for each in (then, now))
        return _in_values(next(plain), next(plain), tolerance)
    same = then == now
    if then.dtype.kind == "f":
        with np.errstate(all="ignore"):
            same = np.isclose(now.astype(float), then.astype(float), *tolerance, equal_nan=True)
    if same.all():
        return None
    first, count = int(same.argmin()), same.size - int(same.sum())
    return f"[{first}] is {now[first]!s}, recorded {then[first]!s}; {count} of {same.size} elements differ"


def _elements(output: Output) -> Any:
    data = output.data
    if isinstance(data, str):
        return json.loads(data)
    if output.datatype == "BYTES":
        strings, pos = [], 0
        while pos + _LENGTH.size <= len(data):
            start = pos + _LENGTH.size
            pos = start + _LENGTH.unpack_from(data, pos)[0]
            strings.append(data[start:pos])
        return strings
    if output.datatype not in _DTYPES or len(data) % item_size(output.datatype):
        return np.frombuffer(data, np.uint8)
    values = np.frombuffer(data, _DTYPES[output.datatype])
    return (values.astype(np.uint32) << 16).view(np.float32) if output.datatype == "BF16" else values


def _in_values(then: Any, now: Any, tolerance: Tolerance) -> str | None:
    if isinstance(then, list) and isinstance(now, list):
        if len(then) != len(now):
            return f" has {len(now)} elements, recorded {len(then)}"
        for index, (old, new) in enumerate(zip(then, now, strict=True)):
            if old != new and (found := _in_values(old, new, tolerance)):
                return f"[{index}]{found}"
        return None
    if then == now or _close(then, now, tolerance):
        return None
    return f" is {repr(now)[:_SHOWN]}, recorded {repr(then)[:_SHOWN]}"


def _close(then: Any, now: Any, tolerance: Tolerance) -> bool:
    if {type(then), type(now)} not in ({float}, {float, int}) or max(abs(then), abs(now)) > 1e308:
        return False
    return (math.isnan(then) and math.isnan(now)) or abs(now - then) <= tolerance.atol + tolerance.rtol * abs(
        then
    )
