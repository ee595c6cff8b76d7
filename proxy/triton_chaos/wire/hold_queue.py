"""Where one direction of a call waits while a fault or a closed window holds it up.

A flow has a queue only while it needs one. Without, its bytes pass as they came.

Invariants:
- Messages of one order key (one request's responses, one sequence's requests) leave in the order they came.
  A held message lets those of other keys go by.
- A message that has begun to leave is finished before the next begins, and it leaves as it arrives.
- Openings leave before any message, and endings after all.
- Every buffered byte is charged to the budget.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING

from triton_chaos.wire import limits
from triton_chaos.wire.calls import end_hooks
from triton_chaos.wire.message import MessagePart, QueuedMessage
from triton_chaos.wire.pacing import allowance
from triton_chaos.wire.peers import CLIENT
from triton_chaos.wire.timers import Timer

if TYPE_CHECKING:
    from triton_chaos.wire.flow import Flow

_MESSAGE_COST = 1024
_PIECE_COST = 128
"""What the objects themselves take, which for tokens is far more than their bytes."""


class HoldQueue:
    """The messages of one flow that have come and may not leave yet."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.gated = False
        """Nothing leaves until a fault has seen the model."""
        self.discarding: str | None = None
        """Who decided that all further data is dropped."""
        self.openings: deque[Callable[[], bool]] = deque()
        """Each sends headers, or returns False to be tried again."""
        self.endings: deque[Callable[[], object]] = deque()
        self.ends_bare = False
        self.arriving: QueuedMessage | None = None
        self.queued = 0
        self.parked_bytes = 0
        self._ready: deque[QueuedMessage] = deque()
        self._parked: dict[Hashable, deque[QueuedMessage]] = {}
        self._charged = 0
        self._gate_timer: Timer | None = None
        self._runtime = flow.call.connection.runtime

    @property
    def empty(self) -> bool:
        return not (self._ready or self._parked or self.openings or self.endings or self.gated)

    @property
    def leaving(self) -> QueuedMessage | None:
        """The message of which the receiver has a part."""
        first = self._ready[0] if self._ready else None
        return first if first and first.begun and (first.pieces or not first.complete) else None

    @property
    def backlog(self) -> int:
        """The bytes that count against the sender's window: not those that must be let in for others to move."""
        if self._ready and self._ready[0] is self.arriving:
            return self._ready[0].buffered
        spare = 0 if self._runtime.budget.tight else limits.OVERTAKING_BYTES
        return self.queued - min(self.parked_bytes, spare)

    @property
    def held_by_fault(self) -> bool:
        """Whether bytes wait for a timer or a fault's removal, and so not for more input."""
        paced = self.flow.outgoing_pacers() and self._ready and self._ready[0].buffered
        return bool(self.parked_bytes or paced)

    def gate(self, seconds: float) -> None:
        """Lets nothing leave until `ungate`: at most while the input at hand is parsed, and for that long."""

        def limit() -> None:
            if self.gated and seconds:
                self._gate_timer = self._runtime.later(seconds, self.ungate)
            elif self.gated:
                self.ungate()

        if not self.gated:
            self.gated = True
            self.flow.call.connection.soon(limit)

    def ungate(self) -> None:
        self.gated = False
        if self._gate_timer is not None:
            self._gate_timer.cancel()
        self.flow.mark_dirty()

    def admit(self, message: QueuedMessage) -> None:
        """Takes in the message that the sender has begun."""
        self.arriving = message
        if message.dropped or self.discarding is not None:
            message.dropped = True
            self._finished(message)
        else:
            self._place(message)

    def resume(self) -> None:
        """Takes in the rest of a message whose start has passed."""
        self.flow.passed = False
        self.arriving = QueuedMessage(self.flow)
        self.arriving.begun = True
        self.arriving.dropped = self.discarding is not None
        if not self.arriving.dropped:
            self._ready.appendleft(self.arriving)
            self._charge(_MESSAGE_COST)

    def add(self, piece: MessagePart) -> None:
        if self.arriving is not None and not self.arriving.dropped and piece.data:
            self._buffer(self.arriving, piece)

    def seal(self) -> None:
        if (message := self.arriving) is not None:
            message.complete, self.arriving = True, None
            if message.when_whole:
                message.when_whole(message)

    def rewrite(self, message: QueuedMessage, data: bytes) -> None:
        """Gives other bytes to a message that is whole and has not begun to leave."""
        self._count(message, -message.buffered, -len(message.pieces))
        message.pieces.clear()
        message.size = len(data)
        self._buffer(message, MessagePart(data, len(data)))

    def insert(self, message: QueuedMessage, pieces: list[MessagePart]) -> None:
        """Adds a whole message of the proxy's own."""
        message.complete = True
        self._place(message)
        for piece in pieces:
            self._buffer(message, piece)

    def unpark(self, order: Hashable) -> None:
        waiting = self._parked.get(order)
        while waiting and not waiting[0].holds:
            message = waiting.popleft()
            message.parked = False
            self.parked_bytes -= message.buffered
            self._ready.append(message)
            if message.request and self.flow.sender == CLIENT:
                message.request.withheld = False
        if not waiting:
            self._parked.pop(order, None)
        self.flow.mark_dirty()

    def discard(self, cause: str) -> None:
        """Drops everything that waits, and all data that is still to come."""
        self.discarding = cause
        self.ends_bare = False
        if self.gated:
            self.ungate()
        if self.arriving:
            self.arriving.dropped = True
            self.arriving.pieces.clear()
        self.flow.cancel_timer()
        if not (self._charged or self.openings or self.endings):
            return
        self._charge(-self._charged)
        self.queued = self.parked_bytes = 0
        for queue in (self._ready, self._parked, self.openings, self.endings):
            queue.clear()

    def pump(self) -> None:
        """Sends all that may leave now."""
        flow = self.flow
        while (self._ready or self.openings or self.endings) and not self.gated and flow.can_emit():
            if self.openings:
                if not self.openings[0]():
                    return
                self.openings.popleft()
            elif self._ready and not flow.passed:
                if not self._advance(self._ready[0]):
                    return
            elif self.endings and not self._ready and not self._parked:
                self.endings.popleft()()
            else:
                return

    def _advance(self, message: QueuedMessage) -> bool:
        over = message.complete and not message.pieces
        stop = math.inf
        for mark in message.marks:
            offset = message.offset(mark[0])
            if over or offset <= message.sent:
                message.marks.remove(mark)
                self._reach(mark[1])
                return True
            stop = min(stop, offset - message.sent)
        if over:
            self._ready.popleft()
            self._charge(-_MESSAGE_COST)
            self._finished(message)
            return True
        return bool(message.pieces) and self._send(message, stop)

    def _reach(self, callback: Callable[[], object]) -> None:
        if self.flow.sender == CLIENT:
            # Races are timed from the moment at which the server can have the request.
            self.flow.call.connection.flush()
            self._runtime.now = self._runtime.clock()
        callback()

    def _send(self, message: QueuedMessage, most: float) -> bool:
        flow, piece, now = self.flow, message.pieces[0], self._runtime.now
        size = int(min(len(piece.data), most, flow.room()))
        if size <= 0:
            return False
        request_head = piece.framing and not message.begun and flow.sender == CLIENT
        pacers = () if request_head else flow.outgoing_pacers()
        if pacers:
            size, retry_at = allowance(pacers, size, now)
            if not size:
                flow.mark_dirty_at(retry_at)
                return False
        if whole := piece.framing or size == len(piece.data):
            message.pieces.popleft()
        else:
            view = memoryview(piece.data)
            message.pieces[0] = MessagePart(view[size:], max(0, piece.keep - size))
            piece = MessagePart(view[:size], min(piece.keep, size))
        size = len(piece.data)
        for pacer in pacers:
            pacer.spend(size, now)
        message.begun = True
        message.sent += 0 if piece.framing else size
        self._count(message, -size, -whole)
        last = self.ends_bare and message.complete and not self.queued and len(self._ready) == 1
        flow.emit(
            piece, message.cause or (pacers[0].fault if pacers else None), last=last and not self._parked
        )
        return True

    def _place(self, message: QueuedMessage) -> None:
        self._charge(_MESSAGE_COST)
        if message.holds or message.order in self._parked:
            message.parked = True
            self._parked.setdefault(message.order, deque()).append(message)
        else:
            self._ready.append(message)

    def _buffer(self, message: QueuedMessage, piece: MessagePart) -> None:
        message.pieces.append(piece)
        self._count(message, len(piece.data), 1)

    def _count(self, message: QueuedMessage, size: int, pieces: int) -> None:
        message.buffered += size
        self.queued += size
        self.parked_bytes += size if message.parked else 0
        self._charge(size + pieces * _PIECE_COST)

    def _charge(self, size: int) -> None:
        self._charged += size
        self._runtime.budget.used += size

    def _finished(self, message: QueuedMessage) -> None:
        """A request in a shared stream is over when its final response has left. Others end with their call."""
        request = message.request
        if not (message.final and request and request.hooks and self.flow.call.request is None):
            return
        earlier = self._parked.get(message.order) or self._ready
        if message.dropped and earlier:
            earlier[-1].marks.append(("end", lambda: end_hooks(request)))
        else:
            end_hooks(request)
