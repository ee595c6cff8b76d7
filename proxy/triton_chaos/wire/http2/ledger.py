"""How the two legs of one direction differ in flow-control credit and in settings.

For the connection, and for each stream, two numbers are kept:

    credit   what the receiver still lets the proxy send (for a stream: beyond the initial window)
    owed     how much less the sender has been allowed

So the sender's window is `credit - owed`, plus for a stream the initial window that it was told. Passing a
frame changes `credit` alone. Taking DATA or a WINDOW_UPDATE raises `owed`; sending DATA from a queue or
granting credit lowers it. One rule then refunds dropped data, tops up clamped streams and absorbs the credit
for injected data: grant the sender whatever brings its window up to what the receiver allows, less the
backlog, and within the faults' limits.

The receiver holds the proxy to a new initial window only from the moment at which its ACK is passed on.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from typing import TYPE_CHECKING, Final

from triton_chaos.wire import limits
from triton_chaos.wire.http2 import frames
from triton_chaos.wire.http2.frames import INITIAL_WINDOW_SIZE, MAX_31
from triton_chaos.wire.pacing import Valve, allowance
from triton_chaos.wire.peers import SERVER, ProtocolError

if TYPE_CHECKING:
    from triton_chaos.wire.http2.flow import StreamFlow
    from triton_chaos.wire.http2.relay import Http2Relay

DEFAULTS: Final = {
    frames.HEADER_TABLE_SIZE: 4096,
    frames.MAX_CONCURRENT_STREAMS: MAX_31,
    INITIAL_WINDOW_SIZE: frames.DEFAULT_WINDOW,
    frames.MAX_FRAME_SIZE: frames.SAFE_FRAME_SIZE,
}
"""The settings that a fault may lower. For each, less than the receiver allows is always legal."""

_TOP_UP = limits.MIB
"""The window kept for unselected streams under a clamp. It bounds the excess once the clamp is lifted."""
_RATION = 128 * limits.KIB
"""The same while the budget is tight."""
_UNDECIDED_WINDOW = 64
"""Enough for a model's name to get through a clamp."""
_UNACKED_OWN_SETTINGS = 64


class Ledger:
    """The credit and the settings of one direction of a connection, on both legs."""

    def __init__(self, relay: Http2Relay, sender: int) -> None:
        self.relay = relay
        self.sender = sender
        self.writer = relay.connection.writers[1 - sender]
        self.back = relay.connection.writers[sender]
        self.credit = frames.DEFAULT_WINDOW
        self.owed = 0
        self.valves: tuple[Valve, ...] = ()
        self.asked = dict(DEFAULTS)
        """The receiver's latest settings."""
        self.told = dict(DEFAULTS)
        """What the sender was told instead."""
        self.clamped = False
        """Whether the two differ in the initial window."""
        self.initial = frames.DEFAULT_WINDOW
        """The initial window that the receiver holds the proxy to."""
        self.limits: dict[tuple[int, object], tuple[int, str]] = {}
        """By setting and owner: the highest value that a fault allows, and that fault."""
        self.rationed = False
        self.greeted = False
        """Whether the receiver's first SETTINGS has been passed on."""
        self._unsynced = False
        """Whether a change waits for the sender to acknowledge earlier ones."""
        self._highest_top_up = 0
        """The most that any stream was granted beyond the initial window. The two must never overflow."""
        self.waiting: dict[StreamFlow, None] = {}
        """Flows that wait for the writer or for the connection's credit."""
        self.managed: dict[StreamFlow, None] = {}
        """Flows that have a queue."""
        self._unacked: deque[int | str] = deque()
        """Per SETTINGS sent to the sender: the initial window that its ACK brings into force, or our fault."""

    @property
    def held_by_fault(self) -> bool:
        return any(flow.queue and flow.queue.held_by_fault for flow in self.managed)

    def flows(self) -> Iterable[StreamFlow]:
        return (stream.flows[self.sender] for stream in self.relay.streams())

    # Settings.

    def receive_settings(self, values: list[tuple[int, int]]) -> list[tuple[int, int]]:
        """Takes the receiver's settings, and returns those to pass on."""
        if len(self._unacked) >= limits.QUEUED_CONTROL_FRAMES:
            raise ProtocolError(f"{len(self._unacked)} SETTINGS without an answer", frames.ENHANCE_YOUR_CALM)
        self.asked.update(pair for pair in values if pair[0] in DEFAULTS)
        if self.asked[INITIAL_WINDOW_SIZE] > MAX_31:
            raise ProtocolError("an initial window above 2^31-1", frames.FLOW_CONTROL_ERROR)
        self._unacked.append(self.asked[INITIAL_WINDOW_SIZE])
        if self.relay.diverged:
            wanted = self._wanted()
            changes = {key: value for key, value in wanted.items() if value != self.told[key]}
            values = list(({key: wanted.get(key, value) for key, value in values} | changes).items())
            self._mark_all_dirty()
        self._tell(pair for pair in values if pair[0] in DEFAULTS)
        return values

    def _tell(self, values: Iterable[tuple[int, int]]) -> None:
        self.told.update(values)
        self.clamped = self.told[INITIAL_WINDOW_SIZE] != self.asked[INITIAL_WINDOW_SIZE]

    def receive_ack(self) -> str | None:
        """Takes the sender's SETTINGS ACK. Returns the fault that it answers, or None if it is the receiver's."""
        initial = self._unacked.popleft() if self._unacked else self.initial
        if self._unsynced:
            self.relay.connection.soon(lambda: self.sync(self.relay.cause))
        if isinstance(initial, str):
            return initial
        self.initial = initial
        for flow in self.managed:
            flow.mark_dirty()
        return None

    def limit(
        self, setting: int, owner: object, value: int | None, cause: str, *, repeat: bool = False
    ) -> None:
        """Sets or lifts one owner's limit. With `repeat`, the sender is told even if nothing changes."""
        if value is None:
            self.limits.pop((setting, owner), None)
        else:
            lowest = frames.SAFE_FRAME_SIZE if setting == frames.MAX_FRAME_SIZE else 0
            if self.limits.get((setting, owner)) == (value, cause) and not repeat:
                return
            self.limits[setting, owner] = (max(value, lowest), cause)
        self.relay.diverge(cause)
        self.sync(cause, setting if repeat else None)

    def sync(self, cause: str | None, repeated: int | None = None) -> None:
        """Tells the sender what it should know and does not."""
        if not self.greeted or self.relay.connection.reason is not None:
            return
        self._unsynced = len(self._unacked) >= _UNACKED_OWN_SETTINGS
        if self._unsynced:
            return
        changes = {
            key: value for key, value in self._wanted().items() if value != self.told[key] or key == repeated
        }
        if changes:
            self._tell(changes.items())
            self._unacked.append(cause or "")
            self.back.control(frames.settings(changes.items()), cause)
        if INITIAL_WINDOW_SIZE in changes:
            self._mark_all_dirty()

    def _wanted(self) -> dict[int, int]:
        wanted = dict(self.asked)
        for (setting, _), (value, _) in self.limits.items():
            wanted[setting] = min(wanted[setting], value)
        wanted[INITIAL_WINDOW_SIZE] = min(wanted[INITIAL_WINDOW_SIZE], MAX_31 - self._highest_top_up)
        return wanted

    def _mark_all_dirty(self) -> None:
        for flow in self.flows():
            flow.mark_dirty()

    # Credit.

    def grant_stream(self, flow: StreamFlow, stream_id: int) -> None:
        window = self.told[INITIAL_WINDOW_SIZE] + flow.credit - flow.owed
        target = self.asked[INITIAL_WINDOW_SIZE] + flow.credit - (flow.queue.backlog if flow.queue else 0)
        cause = self.relay.cause
        if self.rationed and flow.queue and flow.queue.held_by_fault:
            return
        if flow.valves or flow.throttles:
            for valve in flow.valves:
                target, cause = min(target, valve.size), valve.fault
            for throttle in flow.throttles:
                target, cause = min(target, throttle.piece), throttle.fault
            if target <= 0 and flow.opened_in:
                flow.check_window()
        elif self.clamped:
            if flow.undecided and self.sender == SERVER:
                return
            ceiling = _UNDECIDED_WINDOW if flow.undecided else _RATION if self.rationed else _TOP_UP
            if 2 * window > ceiling:
                return
            target = min(target, ceiling)
        increment = min(target, MAX_31) - window
        if increment <= 0 or target <= 0:
            return
        if flow.throttles:
            now = self.relay.connection.runtime.now
            allowed, retry_at = allowance(flow.throttles, increment, now, at_hand=False)
            if not allowed:
                flow.mark_dirty_at(retry_at)
                return
            for throttle in flow.throttles:
                throttle.spend(target - max(window, 0), now)
        increment = min(increment, MAX_31)
        flow.owed -= increment
        self._highest_top_up = max(self._highest_top_up, flow.credit - flow.owed)
        self.back.control(frames.window_update(stream_id, increment), cause)

    def ration(self) -> None:
        """While the budget is tight, takes back the windows of the streams that faults hold.

        Only a lower initial window can do that, so it is clamped, and the other streams are topped up.
        """
        wanted = self.relay.connection.runtime.budget.tight and self.held_by_fault
        if wanted != self.rationed:
            self.rationed = wanted
            self.limit(INITIAL_WINDOW_SIZE, self, 0 if wanted else None, self.relay.cause or "")
            self._mark_all_dirty()

    def grant_connection(self) -> None:
        """Bytes that wait are refunded, so that other streams go on, unless they wait for the receiver and
        the budget is spent."""
        target, cause = self.credit, self.relay.cause
        if self.relay.connection.runtime.budget.spent:
            target -= sum(flow.queue.backlog for flow in self.managed if flow.queue and flow.starved)
        for valve in self.valves:
            target, cause = min(target, valve.size), valve.fault
            if self.credit <= self.owed:
                valve.held()
        increment = min(target, MAX_31) - (self.credit - self.owed)
        if increment > 0:
            self.owed -= increment
            self.back.control(frames.window_update(0, min(increment, MAX_31)), cause)
