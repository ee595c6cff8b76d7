"""What all the connections of one proxy share: the clock, timers, budget, recorder and faults.

Work happens in two steps. An event (bytes, a timer, a new fault) changes state and marks connections dirty.
`settle` then moves whatever can move and writes it. Whoever causes an event calls `settle` afterwards.
"""

from __future__ import annotations

import itertools
import logging
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from triton_chaos.endpoints.kserve_grpc import RequestPeeker
from triton_chaos.wire import limits
from triton_chaos.wire.calls import Call, Tallies
from triton_chaos.wire.hooks import Director
from triton_chaos.wire.pacing import ByteBudget
from triton_chaos.wire.parse_queue import ParseQueue
from triton_chaos.wire.tap import Tap
from triton_chaos.wire.timers import Timer, Timers

if TYPE_CHECKING:
    from triton_chaos.wire.connection import Connection

log = logging.getLogger(__name__)


class Runtime:
    def __init__(
        self,
        clock: Callable[[], float],
        *,
        dial: Callable[[Connection], None],
        alarm: Callable[[float, bool], None] = lambda when, exact: None,
        tap: Tap | None = None,
        lead: float = 0.0,
    ) -> None:
        """`dial` connects the server's leg. `alarm` asks for a call of `advance` at that time.

        Timers start `lead` seconds early, to make up for the time that waking and sending take.
        """
        self.clock = clock
        self.dial = dial
        self.tap = tap
        self.now = clock()
        self.timers = Timers()
        self.budget = ByteBudget(limits.HELD_BYTES)
        self.tallies = Tallies()
        self.requests = RequestPeeker()
        self.parse_queue = ParseQueue(self)
        self.director: Director | None = None
        self.connections: dict[int, Connection] = {}
        self.connection_ids = itertools.count(1)
        self.turned_away = 0
        """Clients that were reset for want of file descriptors."""
        self.on_close: list[Callable[[Connection], None]] = []
        """Called for each connection when it starts to close, while its calls are still listed."""
        self.on_fired: list[Callable[[Connection | None, Call | None, str, str, str], None]] = []
        """Called when a fault first acts on a unit, with its name, its spec as shown, and the action.
        A fault on the server has no connection."""
        self.on_cut_short: list[Callable[[Call], None]] = []
        """Called for each inference call that ends before the server has ended it in good order."""
        self.dirty: dict[Connection, None] = {}
        self.short_of_budget: dict[Connection, None] = {}
        self.in_timer = False
        """Whether a timer's callback runs, so that nothing is half parsed or half sent."""
        self._alarm = alarm
        self._lead = lead
        self._alarm_at = math.inf
        self._settling = False

    def on_bug(self, connection: Connection, error: Exception) -> None:
        """A bug in the relay costs one connection, and is never passed off as the server's doing."""
        log.error("connection %d closed by a bug in the proxy", connection.id, exc_info=error)
        connection.destroy(f"a bug in the proxy: {error!r}")

    def tick(self) -> float:
        """Brings the state up to date, and reads the clock."""
        if self.parse_queue.writes:
            self.parse_queue.catch_up()
        self.now = self.clock()
        return self.now

    def at(self, when: float, callback: Callable[[], object], *, exact: bool = False) -> Timer:
        """An `exact` timer is worth some CPU time for being on time."""
        if when < self._alarm_at:
            self._alarm_at = when
            self._alarm(when - self._lead, exact)
        return self.timers.add(when, callback, exact)

    def later(self, delay: float, callback: Callable[[], object]) -> Timer:
        return self.at(self.now + delay, callback)

    def advance(self) -> None:
        """Runs the timers that are due."""
        self._alarm_at = -math.inf
        try:
            now = self.tick()
            self.in_timer = True
            self.timers.run(now + self._lead)
            self.settle()
        finally:
            self.in_timer = False
            upcoming = self.timers.next
            self._alarm_at = math.inf if upcoming is None else upcoming
            if self._alarm_at < math.inf:
                self._alarm(self._alarm_at - self._lead, self.timers.next_is_exact)

    def settle(self) -> None:
        if self._settling:
            return
        self._settling, self.in_timer = True, False
        try:
            while self.dirty:
                batch, self.dirty = self.dirty, {}
                for connection in batch:
                    try:
                        connection.settle()
                    except Exception as error:
                        self.on_bug(connection, error)
                if self.short_of_budget and not self.budget.spent:
                    self.dirty.update(self.short_of_budget)
                    self.short_of_budget.clear()
        finally:
            self._settling = False
        if self.tap is not None and self.tap.wants_checkpoint:
            self.parse_queue.catch_up()
            self.tap.checkpoint(self.now, [connection.describe() for connection in self.connections.values()])
            for connection in self.connections.values():
                connection.record_positions()
