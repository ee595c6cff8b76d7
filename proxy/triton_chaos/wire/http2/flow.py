"""One direction of an HTTP/2 stream: how what waited in its queue becomes frames again."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from triton_chaos.wire import limits
from triton_chaos.wire.headers import Headers
from triton_chaos.wire.hold_queue import HoldQueue
from triton_chaos.wire.http2 import frames
from triton_chaos.wire.http2.ledger import Ledger
from triton_chaos.wire.http2.message_finder import MessageFinder
from triton_chaos.wire.message import MessagePart
from triton_chaos.wire.peers import CLIENT, SERVER
from triton_chaos.wire.tap import Fields

if TYPE_CHECKING:
    from triton_chaos.wire.http2.stream import Stream

RESPONSE_HEADERS = Headers([(b":status", b"200"), (b"content-type", b"application/grpc")])
_ONLY_IN_HEADERS = re.compile(rb":|content-type$|grpc-")


@dataclass
class Block:
    """A header block that waits."""

    headers: Headers
    end_stream: bool
    raw: bytes | None = None
    """Its frames as they came, if they may still be sent like that."""
    ordinal: int = -1
    """Its place among its sender's blocks."""
    cause: str | None = None


@dataclass(slots=True, eq=False)
class StreamFlow(MessageFinder):
    """One direction of a stream, with its flow-control credit."""

    call: Stream
    ledger: Ledger = field(kw_only=True)
    id_in: int = 0
    id_out: int = 0
    """The stream's ids on the sender's leg and on the receiver's."""
    credit: int = 0
    owed: int = 0
    opened_in: bool = False
    opened_out: bool = False
    """Whether the request headers, or the final response headers, have come and have gone."""
    ended_in: bool = False
    ended_out: bool = False
    starved: bool = False
    """Whether its queue waits for the receiver's credit."""
    _late_fields: Fields = ()
    """What the server's own response headers then said. It goes with the trailers."""

    @property
    def inside_message(self) -> bool:
        """Whether the receiver has part of a message."""
        return self.passed or (self.queue is not None and self.queue.leaving is not None)

    def _peer_lags(self) -> bool:
        closed_window = self.ledger.initial + self.credit <= 0 or self.ledger.credit <= 0
        uploading = self.sender == CLIENT and bool(self.left or self.head)
        return not self.ended_in and (closed_window or uploading)

    @property
    def _between_frames(self) -> bool:
        frame = self.ledger.relay.readers[self.sender].frame
        return frame is None or frame.flow is not self

    def check_window(self) -> None:
        """Tells the faults that limit the sender if they hold it back: it has no window, or too little."""
        window = self.ledger.told[frames.INITIAL_WINDOW_SIZE] + self.credit - self.owed
        if window <= 0 or window < self.left:
            for limit in self.valves + self.throttles:
                limit.held()

    def manage(self) -> HoldQueue:
        if self.queue is None:
            self.queue = HoldQueue(self)
            self.ledger.relay.diverged = self.call.connection.touched = True
            if not self.call.forgotten:
                self.ledger.managed[self] = None
        self.mark_dirty()
        return self.queue

    def settle(self) -> None:
        if self.call.forgotten:
            return
        if (queue := self.queue) is not None:
            self.starved = False
            queue.pump()
            needed = self.watchers or self.pacers or self.head is not None or queue.discarding is not None
            if not needed and queue.empty and queue.arriving is None and self._between_frames:
                self.queue = None
                self.ledger.managed.pop(self, None)
        if self.call.answers_locally:
            # A dropped request costs the client no credit, so it is the unread errors that must slow it.
            errors = self.call.flows[SERVER].queue
            if self.sender == SERVER:
                self.call.flows[CLIENT].mark_dirty()
            elif errors is not None and errors.backlog > limits.LOOKAHEAD:
                return
        if self.id_in and not self.ended_in and not self.call.forgotten:
            self.ledger.grant_stream(self, self.id_in)

    def can_emit(self) -> bool:
        writer = self.ledger.writer
        if writer.blocked or writer.congested:
            self.ledger.waiting[self] = None
            return False
        return True

    def room(self) -> int:
        ledger = self.ledger
        if ledger.credit <= 0:
            ledger.waiting[self] = None
        room = min(ledger.credit, ledger.initial + self.credit, frames.SAFE_FRAME_SIZE)
        self.starved = room <= 0
        return room

    def emit(self, piece: MessagePart, cause: str | None, *, last: bool) -> None:
        if not self.opened_out:
            self.emit_block(Block(RESPONSE_HEADERS, False, cause=cause))
            self.inflates = True
            self.watchers += 1
        size, ledger = len(piece.data), self.ledger
        self.credit -= size
        self.owed -= size
        ledger.credit -= size
        ledger.owed -= size
        self.ended_out = last
        header = frames.header(frames.DATA, frames.END_STREAM if last else 0, self.id_out, size)
        ledger.writer.send(header + piece.data, cause, len(header) + piece.keep)

    def queue_block(self, block: Block) -> None:
        queue = self.manage()
        if queue.discarding is not None:
            return
        if self.opened_in or (block.end_stream and self.sender == SERVER):
            queue.endings.append(lambda: self._emit_ending(block))
        else:
            self.call.held_block = block if self.sender == CLIENT else self.call.held_block
            queue.openings.append(lambda: self.emit_opening(block))

    def queue_end(self, cause: str | None = None) -> None:
        """Ends the flow without trailers."""
        queue = self.manage()
        queue.ends_bare = True
        queue.endings.append(lambda: self._emit_ending(None, cause))

    def emit_block(self, block: Block) -> None:
        headers, raw = block.headers, block.raw
        if self.opened_out and headers.status:
            # The client has had response headers from the proxy.
            if not block.end_stream:
                self._late_fields = [each for each in headers.fields if not _ONLY_IN_HEADERS.match(each[0])]
                return
            headers, raw = (
                Headers(each for each in headers.fields if each not in RESPONSE_HEADERS.fields),
                None,
            )
        if self._late_fields:
            headers, raw = Headers([*headers.fields, *self._late_fields]), None
        self.opened_out = self.opened_out or not 100 <= headers.status < 200
        self.ended_out = block.end_stream
        reader = self.ledger.relay.readers[self.sender]
        reader.blocks.send(self.id_out, headers, block, raw if self.id_in == self.id_out else None)

    def emit_opening(self, block: Block) -> bool:
        if self.sender == CLIENT and not self.ledger.relay.open_on_server(self.call):
            return False
        self.emit_block(block)
        self.call.check_closed()
        return True

    def _emit_ending(self, block: Block | None, cause: str | None = None) -> None:
        if block is not None:
            self.emit_block(block)
        elif not self.ended_out:
            self.ended_out = True
            self.ledger.writer.send(frames.frame(frames.DATA, frames.END_STREAM, self.id_out), cause)
        self.call.check_closed()
