"""One fault at work on one unit. It stands between the relay's hooks and the fault's own code."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from triton_chaos.inject.call_control import MessageControl
from triton_chaos.inject.effects import Effect, Held
from triton_chaos.inject.fault import Fault
from triton_chaos.wire.calls import Call, RelayedRequest
from triton_chaos.wire.connection import Connection
from triton_chaos.wire.hooks import Holdable, without
from triton_chaos.wire.http2 import frames
from triton_chaos.wire.http2.relay import Http2Relay
from triton_chaos.wire.message import QueuedMessage
from triton_chaos.wire.peers import CLIENT, PEERS

if TYPE_CHECKING:
    from triton_chaos.inject.armed import ArmedFault


class FaultRun:
    """Owns the instance of the fault, and undoes what it has done when the unit ends."""

    def __init__(
        self,
        armed: ArmedFault,
        connection: Connection,
        call: Call | None,
        request: RelayedRequest | None,
        ordinal: int,
    ) -> None:
        self.armed = armed
        self.connection = connection
        self.runtime = connection.runtime
        connection.touched = connection.selected = True
        self.call = call
        self.request = request
        self.effects: dict[Effect, None] = {}
        self.fired = False
        self.ended = False
        self.late = False
        """Whether its unit was already open when the fault began."""
        self.fault: Fault = armed.instantiate(ordinal)
        self.fault._run = self
        self._began = self.runtime.now
        self._messages = [0, 0]

    @property
    def http2(self) -> Http2Relay | None:
        relay = self.connection.relay
        return relay if isinstance(relay, Http2Relay) and self.connection.reason is None else None

    def begin(self, *, late: bool) -> None:
        self.late = late
        self.armed.runs[self] = None
        if self.call is None:
            self.connection.hooks += (self,)
        elif self.request is None:
            self.call.hooks += (self,)
        else:
            self.call.hook_request(self.request, self)
        self._watch(+1)
        self.guarded(self.fault.start)

    def begin_again_on(self, connection: Connection) -> FaultRun:
        run = FaultRun(self.armed, connection, None, None, self.fault.random.getrandbits(32))
        run.begin(late=False)
        return run

    def prepare(self) -> None:
        """A run that selects nothing, and so does not count."""
        self.fired = True
        self.guarded(self.fault.prepare)
        self._undo_all()

    def end(self) -> None:
        if self.ended:
            return
        self.ended = True
        self.armed.runs.pop(self, None)
        if not self.armed.fired:
            self.note_reach()
        if self.call is not None and self.request is not None:
            self.call.unhook_request(self.request, self)
        else:
            unit = self.call or self.connection
            unit.hooks = without(unit.hooks, self)
        self._watch(-1)
        self._undo_all()
        try:
            self.fault.stop()
        except Exception as error:
            self.armed.fail(error)

    def note_reach(self) -> None:
        for key, value in (("after", max(self._messages)), ("delay", self.runtime.now - self._began)):
            self.armed.reach[key] = max(value, self.armed.reach.get(key, 0))

    def _undo_all(self) -> None:
        for effect in list(self.effects):
            effect.undo()

    def _watch(self, change: int) -> None:
        if self.call is None:
            return
        requests, responses = self.armed.spec.watches
        # Only its final response tells that a request in a shared stream is over.
        responses = responses or (self.request is not None and self.call.multiplexed)
        for flow in self.call.flows:
            if responses if flow.sender else requests:
                flow.watchers += change
                if flow.queue is not None:
                    flow.mark_dirty()

    def guarded(self, code: Callable[..., object], *arguments: Any) -> None:
        """A fault that raises is switched off, and the traffic goes on."""
        try:
            if not self.ended:
                code(*arguments)
        except Exception as error:
            self.armed.fail(error)

    # For the controls.

    def acted(self, action: str) -> str:
        """Notes that the fault has done something, and returns its name."""
        name = self.armed.name
        if isinstance(relay := self.connection.relay, Http2Relay):
            relay.cause = name
        if not self.fired:
            self.fired = True
            self.armed.fired += self.connection.client is not None
            if tap := self.runtime.tap:
                tap.fired(
                    self.runtime.now, self.connection.id, self.call.id if self.call else 0, name, action
                )
            for tell in self.runtime.on_fired:
                tell(self.connection, self.call, name, self.armed.spec.shown, action)
        return name

    def once_it_holds(self, action: str) -> tuple[str, Callable[[], object]]:
        """For a limit, which has done nothing until traffic runs into it: the fault's name, and what to call then."""
        return self.armed.name, lambda: self.acted(action)

    def impeded(self) -> None:
        (self.call or self.connection).impeded_at = self.runtime.now

    def later(self, seconds: float, action: Callable[[], object], *, exact: bool = True) -> Effect:
        def fire() -> None:
            effect.undo()
            self.guarded(action)

        effect: Effect = Effect(self, self.runtime.at(self.runtime.now + seconds, fire, exact=exact).cancel)
        return effect

    def limit_setting(self, peer: int, setting: int, value: int | None, *, repeat: bool = False) -> None:
        """The limit outlasts this run, so that each selected call does not cost two SETTINGS frames."""
        if (relay := self.http2) and not self.ended:
            relay.ledgers[peer].limit(setting, self.armed, value, self.armed.name, repeat=repeat)

    # The relay's hooks.

    def message(self, sender: int, message: QueuedMessage) -> None:
        self._messages[sender] += 1
        if self.armed.spec.watches[sender]:
            hook = self.fault.on_request if sender == CLIENT else self.fault.on_response
            self.guarded(hook, MessageControl(self, message))

    def ping(self, sender: int) -> None:
        self.guarded(self.fault.on_ping, PEERS[sender])

    def ping_ack(self, sender: int, ack: Holdable) -> None:
        self.guarded(self.fault.on_ping_ack, PEERS[sender], Held(self, ack))

    def settings(self, sender: int, values: dict[int, int]) -> None:
        named = {frames.SETTING_NAMES.get(number, hex(number)): value for number, value in values.items()}
        self.guarded(self.fault.on_settings, PEERS[sender], named)

    def goaway(self, sender: int, code: int, debug: bytes) -> None:
        self.guarded(
            self.fault.on_goaway, PEERS[sender], frames.error_name(code), debug.decode(errors="replace")
        )
