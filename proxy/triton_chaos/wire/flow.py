"""One direction of a call, whatever the protocol: the limits that faults put on it, and its queue."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from triton_chaos.wire.calls import Call
from triton_chaos.wire.hold_queue import HoldQueue
from triton_chaos.wire.message import MessagePart, QueuedMessage
from triton_chaos.wire.pacing import Pacer, Valve
from triton_chaos.wire.peers import CLIENT
from triton_chaos.wire.timers import Timer


@dataclass(slots=True, eq=False)
class Flow(ABC):
    """One direction of a call."""

    call: Call
    sender: int
    queue: HoldQueue | None = None
    watchers: int = 0
    """How many hooks want to see its messages."""
    valves: tuple[Valve, ...] = ()
    throttles: tuple[Pacer, ...] = ()
    """These slow the sender down."""
    pacers: tuple[Pacer, ...] = ()
    """These slow down what the receiver gets."""
    passed: bool = False
    """Whether the receiver is inside a message that began without a queue."""
    _timer: Timer | None = None

    @property
    def impeded(self) -> bool:
        return (
            bool(self.valves or self.throttles or (self.queue and not self.queue.empty)) or self._peer_lags()
        )

    @property
    def discards(self) -> bool:
        """Whether a fault drops all that the sender still sends."""
        return self.queue is not None and self.queue.discarding is not None

    def manage(self) -> HoldQueue:
        if self.queue is None:
            self.queue = HoldQueue(self)
        self.mark_dirty()
        return self.queue

    def mark_dirty(self) -> None:
        """Has `settle` called before the event at hand is over."""
        connection = self.call.connection
        connection.dirty_flows[self] = None
        connection.runtime.dirty[connection] = None

    def mark_dirty_at(self, when: float) -> None:
        self.cancel_timer()
        if when < math.inf:
            self._timer = self.call.connection.runtime.at(when, self.mark_dirty)

    def cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def show(self, message: QueuedMessage) -> None:
        """Lets the hooks act on a message that is about to arrive, then gives it its place in the queue."""
        self.run_hooks(message)
        self.manage().admit(message)

    def run_hooks(self, message: QueuedMessage) -> None:
        request = message.request
        for hook in self.call.hooks + (request.hooks if request else ()):
            if not message.dropped:
                hook.message(self.sender, message)
        if request and self.sender == CLIENT and (message.holds or message.dropped):
            request.withheld = True

    def outgoing_pacers(self) -> tuple[Pacer, ...]:
        return self.pacers

    @abstractmethod
    def _peer_lags(self) -> bool:
        """Whether a peer that does not read, or does not finish writing, holds it up."""

    @abstractmethod
    def settle(self) -> None: ...

    @abstractmethod
    def can_emit(self) -> bool:
        """If not, the flow is marked dirty when that changes."""

    @abstractmethod
    def room(self) -> int:
        """How many bytes may leave in one piece now. If none, the flow is marked dirty when that changes."""

    @abstractmethod
    def emit(self, piece: MessagePart, cause: str | None, *, last: bool) -> None:
        """`last` says that nothing but a bare end follows."""
