"""A request or a response on its way through a queue."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Literal, NamedTuple

from triton_chaos.wire.calls import RelayedRequest
from triton_chaos.wire.tap import Bytes

if TYPE_CHECKING:
    from triton_chaos.wire.flow import Flow

Stage = Literal["start", "middle", "end"]


class MessagePart(NamedTuple):
    data: Bytes
    keep: int
    """How many leading bytes the recording keeps."""
    framing: bool = False
    """An HTTP/1.1 head or chunk line: sent whole, and not counted in the message's size."""


class QueuedMessage:
    """A message that faults can see, hold, drop, or mark with a callback."""

    def __init__(self, flow: Flow, request: RelayedRequest | None = None, size: int | None = None) -> None:
        self.flow = flow
        self.request = request
        self.size = size
        self.order: Hashable = request
        self.final = False
        self.closing = False
        """The end of an event stream, which stands in for a final response that HTTP does not mark."""
        self.dropped = False
        self.cause: str | None = None
        self.pieces: deque[MessagePart] = deque()
        self.buffered = 0
        self.sent = 0
        self.begun = False
        self.complete = False
        self.parked = False
        self.holds = 0
        self.when_whole: Callable[[QueuedMessage], None] | None = None
        self.marks: list[tuple[Stage, Callable[[], object]]] = []

    def hold(self) -> None:
        self.holds += 1

    def release(self) -> None:
        self.holds -= 1
        if not self.holds and self.parked and self.flow.queue:
            self.flow.queue.unpark(self.order)

    def offset(self, stage: Stage) -> float:
        """After how many bytes that stage is reached."""
        if stage != "middle":
            return 0 if stage == "start" else math.inf
        if self.size is None:
            self.size = next((len(piece.data) for piece in self.pieces if not piece.framing), None)
        return math.inf if self.size is None else self.size // 2
