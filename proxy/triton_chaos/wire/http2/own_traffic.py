"""Traffic that the proxy makes itself: ballast calls, and connections that have no client."""

from collections.abc import Callable, Iterable

from triton_chaos.endpoints import protobuf
from triton_chaos.endpoints.kserve_grpc import SERVICE
from triton_chaos.wire import grpc, limits
from triton_chaos.wire.connection import Connection
from triton_chaos.wire.headers import Headers
from triton_chaos.wire.http2 import frames
from triton_chaos.wire.http2.flow import Block
from triton_chaos.wire.http2.relay import Http2Relay
from triton_chaos.wire.http2.stream import Stream
from triton_chaos.wire.message import MessagePart, QueuedMessage
from triton_chaos.wire.peers import CLIENT
from triton_chaos.wire.runtime import Runtime
from triton_chaos.wire.tap import Bytes

_ZEROS = memoryview(bytes(limits.MIB))
_UNKNOWN_FIELD = 1000
_BALLAST_HEADERS = Headers(
    [
        (b":method", b"POST"),
        (b":scheme", b"http"),
        (b":path", SERVICE.encode() + b"ServerLive"),
        (b":authority", b"localhost"),
        (b"content-type", b"application/grpc"),
        (b"te", b"trailers"),
        (b"user-agent", b"triton-chaos-proxy ballast"),
    ]
)


def send_ballast(relay: Http2Relay, size: int, cause: str, then: Callable[[], object]) -> Stream | None:
    """Makes a health call padded with an unknown field, which runs no model. None if it cannot be made now."""
    if relay.control.server_leaving or relay.connection.reason or relay.is_crowded():
        return None
    relay.diverge(cause)
    stream = Stream(relay, 0, _BALLAST_HEADERS)
    stream.when_over = then
    relay.own_streams[stream] = None
    requests, responses = stream.flows
    responses.manage().discard(cause)
    start = protobuf.field_start(_UNKNOWN_FIELD, size)
    start = grpc.PREFIX.pack(0, len(start) + size) + start
    padding = [MessagePart(_ZEROS[: size - offset], 0) for offset in range(0, size, len(_ZEROS))]
    message = QueuedMessage(requests)
    message.cause = cause
    requests.queue_block(Block(_BALLAST_HEADERS, False, cause=cause))
    requests.opened_in = requests.ended_in = True
    requests.manage().insert(message, [MessagePart(start, len(start)), *padding])
    requests.queue_end(cause)
    return stream


class IdleClient:
    """The port of a client that makes no call, and answers SETTINGS and PING."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._unread = bytearray()
        self.connection = Connection(runtime, self, None)

    def start(self) -> None:
        self.connection.start()
        self._say(frames.PREFACE + frames.settings([(frames.ENABLE_PUSH, 0)]))

    def write(self, data: Bytes) -> None:
        self._unread += data
        while len(self._unread) >= 9:
            word, flags, _ = frames.HEADER.unpack_from(self._unread)
            kind, stop = word & 0xFF, 9 + (word >> 8)
            if stop > len(self._unread):
                return
            if kind in (frames.SETTINGS, frames.PING) and not flags & frames.ACK:
                echo = bytes(self._unread[9:stop]) if kind == frames.PING else b""
                self._say(frames.frame(kind, frames.ACK, 0, echo))
            del self._unread[:stop]

    def writelines(self, pieces: Iterable[Bytes]) -> None:
        self.write(b"".join(pieces))

    def set_reading(self, reading: bool) -> None:
        """It only ever answers, so it has nothing to hold back."""

    def write_eof(self) -> None:
        self.close(reset=False)

    def close(self, *, reset: bool) -> None:
        self._runtime.later(0, lambda: self.connection.input_ended(CLIENT, reset=False))

    def _say(self, data: bytes) -> None:
        self._runtime.later(0, lambda: self.connection.receive(CLIENT, data))
