"""What the relays of the two protocols have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from triton_chaos.wire.parse_queue import LARGEST, Interest, Write
from triton_chaos.wire.peers import ProtocolError
from triton_chaos.wire.tap import FORWARDED, RECEIVED, Bytes, Position

if TYPE_CHECKING:
    from triton_chaos.wire.connection import Connection


class Reader(ABC):
    """Parses what one peer sends. Bytes pass unless they are taken.

    Consecutive passing bytes form a run, `buffer[mark:at]`, that is forwarded in one piece: the whole input,
    if nothing interferes. Before anything else is sent, the run so far is cut off and forwarded, so that the
    order holds.
    """

    relay: Relay

    def __init__(self, connection: Connection, sender: int) -> None:
        self.connection = connection
        self.runtime = connection.runtime
        self.sender = sender
        self.writer = connection.writers[1 - sender]
        self.buffer = b""
        self.mark = 0
        self.at = 0
        """The start of the frame or piece being parsed."""
        self.omitted: list[tuple[int, int]] = []
        """Spans of the buffer that the recording leaves out."""
        self.pending = bytearray()
        self.need = 0
        """How long `pending` must be before parsing it again is worth while."""

    def pass_unread(self, data: bytes) -> bool:
        """Passes it on now and parses it later, if that can make no difference. See `ParseQueue`."""
        runtime, later = self.runtime, self.runtime.parse_queue
        tap, interest = runtime.tap, None if self.sender else later.interest
        if len(data) > LARGEST or self.pending or not self.writer.direct:
            return False
        if (tap is not None and tap.payload_limit is not None) or not self.may_parse_later(data, interest):
            return False
        if interest is not None and any(map(data.__contains__, interest.needles)):
            return False
        now = runtime.clock()
        self._pass_whole(now, data)
        later.writes.append((now, self, data))
        if len(later.writes) >= later.due:
            later.grown(now)
        return True

    @abstractmethod
    def may_parse_later(self, data: bytes, interest: Interest | None) -> bool:
        """Whether it starts and ends at a boundary, and only the interest's needles could show it to be wanted."""

    def follow(self, data: bytes) -> None:
        """Parses what has already been passed on."""
        self.buffer, self.mark = data, len(data)
        try:
            self.parse(data)
        finally:
            self.buffer, self.mark, self.at = b"", 0, 0
            self.omitted.clear()
        if self.connection.touched:
            raise RuntimeError("a fault selected traffic that had already passed")

    def _pass_whole(self, now: float, data: bytes) -> None:
        try:
            self.writer.port.write(data)  # type: ignore[union-attr]
        except RuntimeError:
            self.writer.abandon()
        if (tap := self.runtime.tap) is not None:
            tap.chunk(now, self.connection.id, self.sender, FORWARDED, data)

    def feed(self, data: bytes) -> None:
        if self.pending:
            self.pending += data
            if len(self.pending) < self.need:
                return
            data = bytes(self.pending)
            self.pending.clear()
        self.buffer = data
        try:
            stop = self.parse(data)
        except ProtocolError:
            self.take(len(data), None)
            self.buffer, self.mark, self.at = b"", 0, 0
            raise
        if self.writer.direct and not self.mark and stop == len(data) and not self.omitted:
            self._pass_whole(self.runtime.now, data)
        else:
            self.at = stop
            self.cut()
            self.pending += memoryview(data)[stop:]
        self.buffer, self.mark, self.at = b"", 0, 0

    @abstractmethod
    def parse(self, data: bytes) -> int:
        """Returns how much it used. If that is not all, it has set `need`."""

    def cut(self) -> None:
        while self.at > self.mark:
            self.writer.forward(*self._next_piece(self.at))

    def take(self, stop: int, cause: str | None) -> None:
        """Keeps the bytes from `at` to `stop` from passing."""
        if self.at > self.mark:
            self.cut()
        while stop > self.mark:
            data, keep = self._next_piece(stop)
            self.connection.record(self.sender, RECEIVED, data, keep, cause)
        self.at = stop

    def give_up(self) -> bytes:
        """What never became a whole frame or head."""
        rest = bytes(self.pending)
        self.pending.clear()
        return rest

    def _next_piece(self, stop: int) -> tuple[Bytes, int]:
        """The bytes from `mark` to `stop`, or to the end of an omitted span; and how many are recorded."""
        start, kept = self.mark, stop
        if self.omitted and self.omitted[0][1] <= stop:
            kept, stop = self.omitted.pop(0)
        self.mark = stop
        # A view keeps the whole buffer alive, which only a large share of it is worth.
        buffer = memoryview(self.buffer) if 2 * (stop - start) > len(self.buffer) > 4096 else self.buffer
        return buffer[start:stop], kept - start


class Relay(ABC):
    readers: tuple[Reader, Reader]

    @property
    def impeded(self) -> bool:
        """Whether a fault holds up the whole connection."""
        return False

    @property
    @abstractmethod
    def newest_call(self) -> int: ...

    @abstractmethod
    def start(self) -> None:
        """Both legs are open."""

    @abstractmethod
    def skim(self, writes: list[Write], at: int) -> int:
        """If the client's write at `at` starts a call that the next ones end in the usual way, only counts it.

        Returns where the writes go on after it, or else `at`.
        """

    @abstractmethod
    def settle(self) -> None:
        """Finishes up after the dirty flows have settled."""

    @abstractmethod
    def holds(self, sender: int) -> bool:
        """Whether something of that sender's waits that should arrive before its FIN."""

    @abstractmethod
    def is_full(self, sender: int) -> bool:
        """Whether to stop reading from that sender."""

    @abstractmethod
    def input_ended(self, sender: int) -> None: ...

    @abstractmethod
    def refuse(self, culprit: int, error: ProtocolError) -> None:
        """Says why the connection is about to be closed, to whoever can be told."""

    @abstractmethod
    def stop(self) -> None:
        """Ends all calls and frees what they hold."""

    @abstractmethod
    def positions(self, sender: int) -> tuple[Position, Position]:
        """Where that direction stands as received, and as sent on."""
