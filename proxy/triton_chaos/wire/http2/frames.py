"""HTTP/2 frames as RFC 9113 lays them out."""

import struct
from collections.abc import Iterable
from typing import Final

from triton_chaos.wire.peers import ProtocolError

PREFACE: Final = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
HEADER: Final = struct.Struct(">IBI")
"""The length shifted over the type; the flags; the stream."""
WORD: Final = struct.Struct(">I")
_SETTING: Final = struct.Struct(">HI")

TYPES: Final = (
    "DATA",
    "HEADERS",
    "PRIORITY",
    "RST_STREAM",
    "SETTINGS",
    "PUSH_PROMISE",
    "PING",
    "GOAWAY",
    "WINDOW_UPDATE",
    "CONTINUATION",
)
DATA, HEADERS, PRIORITY, RST_STREAM, SETTINGS, PUSH_PROMISE, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = (
    range(10)
)

END_STREAM: Final = 0x1
ACK: Final = 0x1
END_HEADERS: Final = 0x4
PADDED: Final = 0x8
HAS_PRIORITY: Final = 0x20

ERRORS: Final = (
    "NO_ERROR",
    "PROTOCOL_ERROR",
    "INTERNAL_ERROR",
    "FLOW_CONTROL_ERROR",
    "SETTINGS_TIMEOUT",
    "STREAM_CLOSED",
    "FRAME_SIZE_ERROR",
    "REFUSED_STREAM",
    "CANCEL",
    "COMPRESSION_ERROR",
    "CONNECT_ERROR",
    "ENHANCE_YOUR_CALM",
    "INADEQUATE_SECURITY",
    "HTTP_1_1_REQUIRED",
)
NO_ERROR: Final = 0
INTERNAL_ERROR: Final = 2
FLOW_CONTROL_ERROR: Final = 3
FRAME_SIZE_ERROR: Final = 6
REFUSED_STREAM: Final = 7
CANCEL: Final = 8
COMPRESSION_ERROR: Final = 9
CONNECT_ERROR: Final = 10
ENHANCE_YOUR_CALM: Final = 11

HEADER_TABLE_SIZE, ENABLE_PUSH, MAX_CONCURRENT_STREAMS, INITIAL_WINDOW_SIZE, MAX_FRAME_SIZE = range(1, 6)
SETTING_NAMES: Final = {
    HEADER_TABLE_SIZE: "HEADER_TABLE_SIZE",
    ENABLE_PUSH: "ENABLE_PUSH",
    MAX_CONCURRENT_STREAMS: "MAX_CONCURRENT_STREAMS",
    INITIAL_WINDOW_SIZE: "INITIAL_WINDOW_SIZE",
    MAX_FRAME_SIZE: "MAX_FRAME_SIZE",
    6: "MAX_HEADER_LIST_SIZE",
    0xFE03: "GRPC_ALLOW_TRUE_BINARY_METADATA",
}

MAX_31: Final = 2**31 - 1
"""The largest stream id and the largest window."""
DEFAULT_WINDOW: Final = 65535
SAFE_FRAME_SIZE: Final = 16384
"""Every peer accepts a frame of this size, whatever its settings."""


def error_name(code: int) -> str:
    return ERRORS[code] if code < len(ERRORS) else hex(code)


def header(kind: int, flags: int, stream: int, length: int) -> bytes:
    return HEADER.pack(length << 8 | kind, flags, stream)


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return HEADER.pack(len(payload) << 8 | kind, flags, stream) + payload


def window_update(stream: int, increment: int) -> bytes:
    return frame(WINDOW_UPDATE, 0, stream, WORD.pack(increment))


def reset(stream: int, code: int) -> bytes:
    return frame(RST_STREAM, 0, stream, WORD.pack(code))


def goaway(last_stream: int, code: int, debug: bytes = b"") -> bytes:
    return frame(GOAWAY, 0, 0, WORD.pack(last_stream) + WORD.pack(code) + debug)


def settings(values: Iterable[tuple[int, int]]) -> bytes:
    return frame(SETTINGS, 0, 0, b"".join(_SETTING.pack(*pair) for pair in values))


def parse_settings(payload: bytes) -> list[tuple[int, int]]:
    if len(payload) % _SETTING.size:
        raise ProtocolError(f"a SETTINGS frame of {len(payload)} bytes", FRAME_SIZE_ERROR)
    return list(_SETTING.iter_unpack(payload))


def header_frames(stream: int, block: bytes, *, end_stream: bool) -> bytes:
    """HEADERS, and as many CONTINUATION frames as the block needs."""
    out = b""
    kind, flags = HEADERS, END_STREAM if end_stream else 0
    while len(block) > SAFE_FRAME_SIZE:
        out += frame(kind, flags, stream, block[:SAFE_FRAME_SIZE])
        kind, flags, block = CONTINUATION, 0, block[SAFE_FRAME_SIZE:]
    return out + frame(kind, flags | END_HEADERS, stream, block)


def block_fragment(kind: int, flags: int, payload: bytes) -> bytes:
    """The HPACK bytes in the payload of a HEADERS or PUSH_PROMISE frame."""
    start = (4 if kind == PUSH_PROMISE else 5 if flags & HAS_PRIORITY else 0) + bool(flags & PADDED)
    stop = len(payload) - (payload[0] if flags & PADDED and payload else 0)
    if start > stop:
        raise ProtocolError(f"a {TYPES[kind]} frame that is shorter than its padding and fixed fields")
    return payload[start:stop]
