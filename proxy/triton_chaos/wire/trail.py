"""Small writes that were passed on unread, and are parsed a little later, many at a time.

Between two small calls the server's work evicts the proxy from the CPU's caches, so that parsing each on its
own costs several times what it does in a batch. A write may trail only if parsing could change nothing about
it: it holds whole frames or messages, no fault has touched its connection, and none could select what is in it.

Whatever reads or changes the relay's state catches up first. `Runtime.tick` does.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from triton_chaos.wire.limits import KIB
from triton_chaos.wire.peers import CLIENT
from triton_chaos.wire.timers import Timer

if TYPE_CHECKING:
    from triton_chaos.wire.relay import Reader
    from triton_chaos.wire.runtime import Runtime

LARGEST: Final = 32 * KIB
_MOST_WRITES: Final = 64
_MOST_SECONDS: Final = 0.04
Write = tuple[float, "Reader", bytes]


class Trail:
    def __init__(self, runtime: Runtime) -> None:
        self.needles: tuple[bytes, ...] = ()
        """No armed fault can select a call or a request whose bytes contain none of these."""
        self.writes: list[Write] = []
        self._runtime = runtime
        self._timer: Timer | None = None

    def add(self, now: float, reader: Reader, data: bytes) -> None:
        writes = self.writes
        writes.append((now, reader, data))
        if len(writes) == 1:
            self._timer = self._runtime.at(now + _MOST_SECONDS, self.catch_up)
        elif len(writes) >= _MOST_WRITES:
            self.catch_up()

    def catch_up(self) -> None:
        if self._timer is None:
            return
        runtime, writes = self._runtime, self.writes
        self._timer.cancel()
        self._timer, self.writes = None, []
        now, at = runtime.now, 0
        while at < len(writes):
            runtime.now, reader, data = writes[at]
            connection, start = reader.connection, at
            try:
                if connection.reason is None:
                    at = reader.relay.skim(writes, at) if reader.sender == CLIENT else at
                    if at == start:
                        reader.follow(data)
            except Exception as error:
                connection.reading_failed(reader.sender, error)
            at += at == start
        runtime.now = max(now, writes[-1][0])
