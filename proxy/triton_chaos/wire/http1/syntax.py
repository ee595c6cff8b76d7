"""HTTP/1.1 as RFC 9112 frames it: heads, and where a body's data lies among its framing.

httptools checks the heads. It gives no offsets, which a relay needs, so bodies are framed here.
"""

import re
from functools import lru_cache
from http import HTTPStatus
from typing import Final

import httptools

from triton_chaos.wire import limits
from triton_chaos.wire.headers import Headers
from triton_chaos.wire.peers import ProtocolError

DONE, SIZED, UNTIL_CLOSE, CHUNK_SIZE, CHUNK_DATA, CHUNK_END, TRAILERS = range(7)
LAST_CHUNK: Final = b"0\r\n\r\n"

_HEAD_END = re.compile(rb"[^\r\n]\r?\n\r?\n")
_CHUNK_SIZE = re.compile(rb"([0-9A-Fa-f]{1,16})[ \t]*(?:;[^\r\n]*)?\r\n")
_CACHED_HEAD_BYTES = 2048


class Head(Headers):
    """A request's or a response's head, with its first line as `:method` and `:path`, or `:status`."""

    def __init__(self, fields: list[tuple[bytes, bytes]], raw: bytes) -> None:
        super().__init__(fields)
        self.raw = raw
        self.verb = self.get(":method")
        coding, length = self.get("transfer-encoding").lower(), self.get("content-length").strip()
        self._body: tuple[int, int] = (UNTIL_CLOSE, 0)
        if coding.strip().endswith("chunked"):
            self._body = (CHUNK_SIZE, 0)
        elif length.isdecimal():
            self._body = (SIZED if int(length) else DONE, int(length))
        elif self.verb:
            self._body = (DONE, 0)
        phase, size = self.body()
        ordinary = phase in (DONE, SIZED) and self.verb != "HEAD" and head_end(raw, 0) == len(raw)
        self.whole_size = len(raw) + size if ordinary else None
        """With its body, if the head alone tells."""

    @property
    def keeps_alive(self) -> bool:
        wish, old = self.get("connection").lower(), self.raw.lstrip().split(b"\r\n")[0].endswith(b"HTTP/1.0")
        return "keep-alive" in wish if old else "close" not in wish

    def body(self, request_verb: str = "") -> tuple[int, int]:
        """The phase in which its body starts, and the length. A response's depends on the request too."""
        if self.status == 101:
            return UNTIL_CLOSE, 0
        if self.status and (self.status < 200 or self.status in (204, 304) or request_verb == "HEAD"):
            return DONE, 0
        return self._body


class _Collector:
    def __init__(self) -> None:
        self.url = b""
        self.fields: list[tuple[bytes, bytes]] = []

    def on_url(self, url: bytes) -> None:
        self.url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self.fields.append((name.lower(), value))


def head_end(data: bytes, pos: int) -> int:
    """Where the head that starts at `pos` ends, or -1 if more must come."""
    if (found := data.find(b"\r\n\r\n", pos, pos + limits.HEADER_BYTES)) > pos:
        return found + 4
    # Empty lines before it, or bare line feeds, which the parser then refuses.
    if match := _HEAD_END.search(data, pos, pos + limits.HEADER_BYTES):
        return match.end()
    if len(data) - pos >= limits.HEADER_BYTES:
        raise ProtocolError(f"a head of more than {limits.HEADER_BYTES} bytes")
    return -1


def parse_head(raw: bytes, *, response: bool) -> Head:
    return (_parse_cached if len(raw) <= _CACHED_HEAD_BYTES else _parse)(raw, response)


def first_head(data: bytes, *, response: bool) -> Head:
    """The head with which `data` starts. It must all be there."""
    raw = data[: data.index(b"\r\n\r\n") + 4]
    return (_parse_cached if len(raw) <= _CACHED_HEAD_BYTES else _parse)(raw, response)


def _parse(raw: bytes, response: bool) -> Head:
    found = _Collector()
    parser = (httptools.HttpResponseParser if response else httptools.HttpRequestParser)(found)
    try:
        parser.feed_data(raw)
    except httptools.HttpParserUpgrade:
        pass
    except httptools.HttpParserError as error:
        raise ProtocolError(f"not HTTP/1.1: {error}") from None
    if isinstance(parser, httptools.HttpResponseParser):
        return Head([(b":status", b"%d" % parser.get_status_code()), *found.fields], raw)
    return Head([(b":method", parser.get_method()), (b":path", found.url), *found.fields], raw)


_parse_cached = lru_cache(maxsize=256)(_parse)


class Body:
    """Steps through one body."""

    def __init__(self, phase: int = DONE, left: int = 0) -> None:
        self.phase = phase
        self.left = left

    def step(self, data: bytes, pos: int) -> tuple[int, bool]:
        """Where the next piece ends, and whether it is data rather than framing. `pos` if more must come."""
        if self.phase == UNTIL_CLOSE:
            return len(data), True
        if self.phase in (SIZED, CHUNK_DATA):
            size = min(self.left, len(data) - pos)
            self.skip(size)
            return pos + size, True
        stop = data.find(b"\n", pos, pos + limits.HEADER_BYTES) + 1
        if stop:
            self._line(data[pos:stop])
        elif len(data) - pos >= limits.HEADER_BYTES:
            raise ProtocolError(f"a line of chunk framing of more than {limits.HEADER_BYTES} bytes")
        return stop or pos, False

    def skip(self, size: int) -> None:
        """Passes over bytes that are known to be data."""
        if self.phase != UNTIL_CLOSE:
            self.left -= size
            if not self.left:
                self.phase = DONE if self.phase == SIZED else CHUNK_END

    def _line(self, line: bytes) -> None:
        if self.phase == TRAILERS:
            self.phase = TRAILERS if line.strip() else DONE
        elif self.phase == CHUNK_END and line == b"\r\n":
            self.phase = CHUNK_SIZE
        elif self.phase == CHUNK_SIZE and (match := _CHUNK_SIZE.fullmatch(line)):
            self.left = int(match[1], 16)
            self.phase = CHUNK_DATA if self.left else TRAILERS
        else:
            raise ProtocolError(f"broken chunk framing: {line[:40]!r}")


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def json_reply(status: int, body: bytes, *, close: bool) -> bytes:
    phrase = next((known.phrase for known in HTTPStatus if known == status), "Error")
    head = f"HTTP/1.1 {status} {phrase}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n"
    return (head + ("Connection: close\r\n\r\n" if close else "\r\n")).encode() + body
