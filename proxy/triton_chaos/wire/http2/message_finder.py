"""Finds the gRPC messages in one direction of a stream, and what the start of each says.

A message is announced once its first `LOOKAHEAD` bytes, or all of it, have come. Usually they come in one
piece. If not, they are gathered in `head`, and withheld too if a fault may want the message.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from triton_chaos.core.inflate import inflate
from triton_chaos.endpoints import kserve_grpc
from triton_chaos.endpoints.kserve_grpc import ENVELOPE_BYTES
from triton_chaos.wire import grpc
from triton_chaos.wire.calls import RelayedRequest
from triton_chaos.wire.flow import Flow
from triton_chaos.wire.hold_queue import HoldQueue
from triton_chaos.wire.limits import INFLATED_BYTES, LOOKAHEAD
from triton_chaos.wire.message import MessagePart, QueuedMessage
from triton_chaos.wire.peers import CLIENT
from triton_chaos.wire.tap import CutMessage

if TYPE_CHECKING:
    from triton_chaos.wire.relay import Reader

ENDLESS = 2**62
"""The length given to a body that is not gRPC, so that it is one message."""
_read_prefix = grpc.PREFIX.unpack_from


@dataclass(slots=True, eq=False)
class MessageFinder(Flow):
    """The half of a stream's flow that reads: it splits DATA into gRPC messages."""

    left: int = 0
    """Bytes of the announced message that are still to come."""
    head: bytearray | None = None
    withheld: bool = False
    size: int = 0
    """Of the current message, with its prefix."""
    compressed: int = 0
    inflates: bool = False
    """The client has had the proxy's response headers, which name no compression, and so must get none."""
    _cutoff: int | None = None
    """The offset in the current message from which the recording leaves it out."""
    _repeat: tuple[bytes, kserve_grpc.ResponseStart] | None = None
    """A stream's responses often start alike, and then say the same."""
    rerun: tuple[bytes, RelayedRequest] | None = None
    """If the next frame starts with these bytes, it is one more response to this request, and no last one."""

    @property
    def undecided(self) -> bool:
        """Whether a fault still waits for the call's first model."""
        return bool(self.call.undecided) and self.call.model is None and not self.left

    @property
    def watchful(self) -> bool:
        """Whether a fault may want its next message."""
        if self.watchers or self.queue is not None:
            return True
        director = self.call.connection.runtime.director
        return (
            self.sender == CLIENT
            and director is not None
            and bool(director.selects_requests or self.call.undecided)
        )

    def scan(self, reader: Reader, pos: int, end: int, may_hold: bool) -> HoldQueue | None:
        """Reads `reader.buffer[pos:end]`. Returns the queue that took those bytes, or None if they may pass."""
        data, tap = reader.buffer, reader.runtime.tap
        limit = None if tap is None else tap.payload_limit
        self.rerun = None
        if limit is not None or self.left or self.head is not None or self.queue is not None:
            return self._scan(reader, pos, end, may_hold, limit)
        # Most often the bytes are one small message, and no fault does anything to it.
        if not 5 <= end - pos <= LOOKAHEAD or (prefix := _read_prefix(data, pos))[1] != end - pos - 5:
            return self._scan(reader, pos, end, may_hold, limit)
        request, final = self._announce(data[pos + 5 : end], prefix[0], None)
        if may_hold and (self.queue is not None or self.watchers):
            self.size = end - pos
            self.run_hooks(message := self._message(request, final))
            # A request in a shared stream ends when its final response leaves the queue.
            touched = message.holds or message.marks or message.dropped
            if self.queue is None and not touched and not (final and self.call.multiplexed):
                return None
            queue = self.manage()
            queue.admit(message)
            queue.add(MessagePart(data[pos:end], end - pos))
            queue.seal()
            return queue
        if self._repeat and may_hold and request and not (final or prefix[0] or self._repeat[1].error):
            self.rerun = (data[reader.at : pos + 5] + self._repeat[0], request)
        return None

    def _scan(
        self, reader: Reader, pos: int, end: int, may_hold: bool, limit: int | None
    ) -> HoldQueue | None:
        data, origin = reader.buffer, pos
        queue = (
            self.divert(data, pos, pos) if may_hold and (self.queue is not None or self.watchers) else None
        )
        while pos < end:
            if not self.left:
                start = pos
                pos, found = self._read_head(reader, pos, end, limit)
                if (
                    queue is None
                    and may_hold
                    and (self.queue or self.watchers or (self.head and self.watchful))
                ):
                    queue = self.divert(data, origin, start)
                self._begin(
                    queue,
                    MessagePart(data[start:pos], self._kept(pos - start)) if pos > start else None,
                    found,
                )
                if not self.left:
                    continue
            stop = min(end, pos + self.left)
            self.left -= stop - pos
            keep = stop - pos
            if limit is not None:
                keep = self._omit(reader, pos, stop, self.size - self.left, limit)
            if queue is None:
                self.passed = self.left > 0
            else:
                queue.add(MessagePart(data[pos:stop], keep))
                if not self.left:
                    queue.seal()
            pos = stop
        return queue

    def flush_head(self) -> None:
        """The sender has ended, perhaps inside a message."""
        if self.queue is not None:
            if self.head and self.withheld:
                self.queue.admit(QueuedMessage(self))
                self.queue.add(MessagePart(bytes(self.head), len(self.head)))
            self.queue.seal()
        self.head, self.passed = None, False

    def divert(self, data: bytes, origin: int, pos: int) -> HoldQueue:
        """From here on the queue takes the bytes; also those before `pos`, since their frame will not pass."""
        queue = self.manage()
        unfinished = self.passed
        if unfinished or pos > origin:
            queue.resume()
            queue.add(MessagePart(data[origin:pos], pos - origin))
            if not unfinished:
                queue.seal()
        return queue

    def _read_head(self, reader: Reader, pos: int, end: int, limit: int | None) -> tuple[int, Found | None]:
        """Announces the message if enough of it is here. Bytes before the returned position went into `head`."""
        data = reader.buffer
        peeks = LOOKAHEAD if self.sender == CLIENT or self.call.multiplexed or limit is not None else 0
        if self.head is None:
            self._cutoff = None
            if end - pos >= 5:
                compressed, size = _read_prefix(data, pos)
                stop = pos + 5 + (size if size < peeks else peeks)
                if stop <= end:
                    self.left = self.size = size + 5
                    return pos, self._announce(data[pos + 5 : stop], compressed, limit)
            self.head = bytearray()
        head, start = self.head, pos
        pos = min(end, pos + max(0, 5 - len(head)))
        head += data[start:pos]
        if len(head) < 5:
            return pos, None
        compressed, size = _read_prefix(head)
        wanted = 5 + min(size, peeks)
        stop = min(end, pos + max(0, wanted - len(head)))
        head += data[pos:stop]
        self.size = size + 5
        if limit is not None:
            self._find_cutoff(bytes(head[5:]), compressed, limit)
            self._omit(reader, start, stop, len(head), limit)
        if len(head) >= wanted:
            self.left = self.size - len(head)
            return stop, self._announce(bytes(head[5:]), compressed, limit)
        if self.sender == CLIENT and self.undecided:
            self.preview(bytes(head))
        return stop, None

    def preview(self, start: bytes) -> None:
        """Lets the faults choose as soon as the start of the first request shows its model."""
        body, director = start[5:], self.call.connection.runtime.director
        if body and director and self.call.endpoint:
            self.call.model = kserve_grpc.peek_request(grpc.inflate_start(body) if start[0] else body).model
            if self.call.model is not None:
                director.model_seen(self.call, self.call.model)

    def _begin(self, queue: HoldQueue | None, gathered: MessagePart | None, found: Found | None) -> None:
        """Passes on what was just gathered, unless it is withheld, and shows an announced message to the hooks."""
        head = self.head
        if head is not None and gathered is not None:
            if len(head) == len(gathered.data):
                self.withheld = queue is not None
            if queue is None:
                self.passed = found is None or self.left > 0
            elif not self.withheld:
                queue.add(gathered)
        if found is None:
            return
        self.head = None
        if queue is None:
            return
        if head is None or self.withheld:
            self.show(self._message(*found))
            if head is not None:
                queue.add(MessagePart(bytes(head), len(head[: self._cutoff])))
        if not self.left:
            queue.seal()

    def _message(self, request: RelayedRequest | None, final: bool) -> QueuedMessage:
        message = QueuedMessage(self, request, self.size)
        message.final = final
        if self.sender == CLIENT and request and b"sequence_id" in request.envelope:
            message.order = (
                request.model,
                kserve_grpc.request_parameters(request.envelope).get("sequence_id"),
            )
        if self.inflates and self.compressed and self.size <= INFLATED_BYTES:
            message.hold()
            message.when_whole = self._inflate
        return message

    def _inflate(self, message: QueuedMessage) -> None:
        plain, whole = inflate(b"".join(part.data for part in message.pieces)[5:], INFLATED_BYTES)
        if whole and not message.dropped:
            self.manage().rewrite(message, grpc.framed(plain))
        message.release()

    def _announce(self, body: bytes, compressed: int, limit: int | None) -> Found:
        call, self.compressed = self.call, compressed
        if limit is not None:
            self._find_cutoff(body, compressed, limit)
            runtime, kept = call.connection.runtime, (self._cutoff or self.size) - 5
            if runtime.tap and call.endpoint and not compressed and kept < len(body):
                cut = CutMessage(call.endpoint, self.sender != CLIENT, body, kept, self.size - 5)
                runtime.tap.cut(runtime.now, call.connection.id, call.id, cut)
        if self.sender == CLIENT:
            if call.request is not None:
                return call.request, False
            if call.endpoint is None:
                named = call.headers.path.startswith(kserve_grpc.SERVICE + "Model") and not compressed
                return call.open_request(
                    kserve_grpc.peek_request(body).model if named else None, "", b""
                ), False
            if compressed:
                body = grpc.inflate_start(body)
            return call.open_request(*call.connection.runtime.requests.peek(body)), False
        if call.multiplexed:
            response = self._peek_response(grpc.inflate_start(body) if compressed else body)
            request, final = call.match_response(response), response.final
        else:
            request, final = (
                call.request,
                call.endpoint is not None or call.headers.path.startswith(kserve_grpc.SERVICE),
            )
        if request is not None:
            request.answer(call.connection.runtime.now)
        return request, final

    def _peek_response(self, body: bytes) -> kserve_grpc.ResponseStart:
        if self._repeat is not None and body.startswith(self._repeat[0]):
            return self._repeat[1]
        response = kserve_grpc.peek_stream_response(body)
        short = 0 < response.envelope <= ENVELOPE_BYTES
        self._repeat = (body[: response.envelope], response) if short else None
        return response

    def _find_cutoff(self, body: bytes, compressed: int, limit: int) -> None:
        if self._cutoff is not None:
            return
        if compressed:
            self._cutoff = 5 + max(limit, ENVELOPE_BYTES)
        elif self.call.endpoint is not None:
            offset = self.call.endpoint.tensor_offset(body, response=self.sender != CLIENT)
            self._cutoff = None if offset is None else 5 + offset + limit

    def _omit(self, reader: Reader, start: int, stop: int, offset: int, limit: int) -> int:
        """Marks what to leave out of a piece that ends at `offset` in its message. Returns how much is kept."""
        cutoff = 5 + LOOKAHEAD + limit if self._cutoff is None else self._cutoff
        excess = min(stop - start, max(0, offset - cutoff))
        if excess:
            reader.omitted.append((stop - excess, stop))
        return stop - start - excess

    def _kept(self, size: int) -> int:
        """How much is kept of the last `size` bytes that went into `head`."""
        if self._cutoff is None or self.head is None:
            return size
        return max(0, size - max(0, len(self.head) - self._cutoff))


Found = tuple[RelayedRequest | None, bool]
"""The request that a message is or answers, and whether it is that request's final response."""
