"""The faults of one proxy: it adds and removes them, and offers them each connection, call and request.

Call faults see a message before request faults do, and each kind in the order added.
Adding and removing never wait for traffic.
"""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import cast

from triton_chaos.core.errors import InputError
from triton_chaos.inject.armed import ArmedFault, FaultStatus, State
from triton_chaos.inject.fault_run import FaultRun
from triton_chaos.inject.interest import interest_of
from triton_chaos.inject.server_fault import ServerFaultRunner
from triton_chaos.inject.spec import FaultSpec
from triton_chaos.wire import limits
from triton_chaos.wire.calls import Call, RelayedRequest
from triton_chaos.wire.connection import Connection
from triton_chaos.wire.http2.relay import Http2Relay
from triton_chaos.wire.peers import CLIENT
from triton_chaos.wire.runtime import Runtime

MOST_FAULTS = 1000
_LIVE_SECONDS = 5.0
"""A request in a stream that has been silent for longer may have ended unseen, so a new fault passes it over."""


class Injector:
    def __init__(
        self,
        runtime: Runtime,
        seed: int,
        on_change: Callable[[str, ArmedFault], None] = lambda event, fault: None,
    ) -> None:
        """`on_change` gets `fault_added` or `fault_removed`."""
        self.runtime = runtime
        self.seed = seed
        self.armed: dict[int, ArmedFault] = {}
        self.selects_requests = False
        self.server_runner: ServerFaultRunner | None = None
        """Without one, faults on the server are refused."""
        self._on_change = on_change
        self._ids = itertools.count(1)
        self._removed: deque[ArmedFault] = deque(maxlen=MOST_FAULTS)
        self._active: list[ArmedFault] = []
        self._by_call: list[ArmedFault] = []
        self._by_request: list[ArmedFault] = []

    def add(self, spec: FaultSpec) -> ArmedFault:
        return self.change([], [spec])[0]

    def remove(self, fault_id: int) -> ArmedFault:
        if fault_id not in self.armed:
            raise InputError(f"no fault has the id {fault_id}")
        fault = self.armed[fault_id]
        self.change([fault_id], [])
        return fault

    def change(self, remove: Iterable[int], add: list[FaultSpec]) -> list[ArmedFault]:
        """Removes and adds in one step, with no traffic in between. Ids that are gone already are passed over."""
        leaving = [self.armed[fault_id] for fault_id in dict.fromkeys(remove) if fault_id in self.armed]
        if len(self.armed) - len(leaving) + len(add) > MOST_FAULTS:
            raise InputError(f"at most {MOST_FAULTS} faults can be armed at once")
        self.admit(add)
        self.runtime.tick()
        for fault in leaving:
            self._deactivate(fault, "removed")
            self._removed.append(self.armed.pop(fault.id))
            self._on_change("fault_removed", fault)
        added = [self._arm(spec) for spec in add]
        self.runtime.settle()
        return added

    def admit(self, specs: Iterable[FaultSpec]) -> None:
        """Raises if one of these could not be added."""
        for spec in specs:
            if spec.unit != "server":
                continue
            if self.server_runner is None:
                raise InputError(
                    f"{spec.name} acts on the server, so it needs one that was started here (--triton)"
                )
            self.server_runner.admit(spec)

    def statuses(self) -> list[FaultStatus]:
        """Of the armed faults and the latest removed ones."""
        return [
            fault.status()
            for fault in sorted([*self._removed, *self.armed.values()], key=lambda each: each.id)
        ]

    def _arm(self, spec: FaultSpec) -> ArmedFault:
        taken = {fault.key for fault in self.armed.values()}
        stem = f"{self.seed}/{spec.text(without='optional')}"
        keys = (f"{stem}/{twin}" for twin in itertools.count())
        key = next(key for key in keys if key not in taken)
        fault = ArmedFault(next(self._ids), spec, key, self.runtime, self._spent)
        self.armed[fault.id] = fault
        self._on_change("fault_added", fault)
        if spec.values["start"]:
            fault.timer = self.runtime.later(spec.values["start"], lambda: self._activate(fault))
        else:
            self._activate(fault)
        return fault

    def _spent(self, fault: ArmedFault) -> None:
        self._withdraw(fault)
        if fault.state != "active":
            self.runtime.later(0, lambda: self._deactivate(fault, fault.state))
        elif fault.spec.unit == "server":
            self._begin_on_server(fault)

    def _begin_on_server(self, fault: ArmedFault) -> None:
        if self.server_runner is not None:
            fault.matched = 1
            self._start_countdown(fault)
            self.server_runner.begin(fault, fault.instantiate(0))

    def _start_countdown(self, fault: ArmedFault) -> None:
        if (duration := fault.spec.values["for"]) < math.inf:
            fault.timer = self.runtime.later(duration, lambda: self._deactivate(fault, "ended"))

    def _withdraw(self, fault: ArmedFault) -> None:
        """It is offered nothing more, and no call waits for it."""
        self._index()
        for connection in self.runtime.connections.values():
            for call in connection.calls.values():
                if fault in call.undecided:
                    self._leave_undecided(call, [other for other in call.undecided if other is not fault])

    def _activate(self, fault: ArmedFault) -> None:
        fault.state = "active"
        self._index()
        if fault.spec.unit == "server":
            if fault.selector.exhausted:
                self._begin_on_server(fault)
            return
        self._start_countdown(fault)
        if fault.selector.exhausted:
            return
        for connection in list(self.runtime.connections.values()):
            if connection.client is not None:
                self._show_connection(fault, connection, late=True)
            for call in list(connection.calls.values()):
                self._show_open_call(fault, call)

    def _deactivate(self, fault: ArmedFault, state: State) -> None:
        fault.state = state
        if fault.timer is not None:
            fault.timer.cancel()
        self._withdraw(fault)
        for run in list(fault.runs):
            run.end()
        fault.shared.clear()
        fault.traffic = fault.traffic or fault.seen_traffic()
        if fault.spec.unit == "server" and self.server_runner is not None:
            self.server_runner.end(fault)
        for connection in self.runtime.connections.values():
            connection.considered.discard(fault)
            if not isinstance(relay := connection.relay, Http2Relay):
                continue
            relay.stream_valves.pop(fault, None)
            for ledger in relay.ledgers:
                for setting in [setting for setting, owner in ledger.limits if owner is fault]:
                    ledger.limit(setting, fault, None, fault.name)

    def _index(self) -> None:
        self._active = [
            each for each in self.armed.values() if each.state == "active" and not each.selector.exhausted
        ]
        self._by_request = [each for each in self._active if each.spec.unit in ("request", "server")]
        self._by_call = [
            each
            for each in self._active
            if each.spec.unit == "call" or (each.spec.unit == "connection" and each.selector.looks_at_calls)
        ]
        self.selects_requests = bool(self._by_request)
        self.runtime.director = self if self._active else None
        self.runtime.parse_queue.interest = interest_of(self._by_call + self._by_request)

    # The relay's director.

    def connection_seen(self, connection: Connection) -> None:
        for fault in self._active:
            self._show_connection(fault, connection, late=False)

    def call_opened(self, call: Call) -> None:
        for fault in self._by_call:
            if not self._admits(fault, call):
                continue
            grpc = call.connection.protocol == "grpc"
            if fault.selector.model is not None and call.model is None and (grpc or call.endpoint):
                call.undecided = (*call.undecided, fault)
                if grpc and fault.spec.holds_headers and not self.runtime.parse_queue.following:
                    # A stream's first request may never come, or only after the server's headers.
                    unary = call.endpoint and not call.multiplexed
                    call.flows[CLIENT].manage().gate(limits.MODEL_WAIT_SECONDS if unary else 0)
            elif fault.selector.admits_model(call.model):
                self._offer_call(fault, call, late=False)

    def model_seen(self, call: Call, model: str | None) -> None:
        remaining = []
        for fault in cast("Sequence[ArmedFault]", call.undecided):
            if fault.selector.admits_model(model):
                self._offer_call(fault, call, late=call.connection.protocol == "http")
            elif call.multiplexed:
                remaining.append(fault)
        self._leave_undecided(call, remaining, opens=True)

    def request_opened(self, call: Call, request: RelayedRequest) -> None:
        for fault in self._by_request:
            if fault.selector.admits_model(request.model) and self._admits(fault, call):
                fault.offer(call.connection, call, request, late=False)

    def _admits(self, fault: ArmedFault, call: Call) -> bool:
        connection, selector = call.connection, fault.selector
        if (
            connection.protocol not in fault.spec.protocols
            or call.done
            or not selector.admits_headers(call.headers)
        ):
            return False
        return selector.client is None or selector.admits_client(connection.client)

    def _leave_undecided(self, call: Call, faults: Sequence[object], *, opens: bool = False) -> None:
        call.undecided = faults
        if call.connection.touched:
            if (queue := call.flows[CLIENT].queue) and (opens or not faults):
                queue.ungate()
            for flow in call.flows:
                flow.mark_dirty()

    def _offer_call(self, fault: ArmedFault, call: Call, *, late: bool) -> None:
        if call.done:
            return
        if fault.spec.unit == "call":
            fault.offer(call.connection, call, None, late=late)
        elif fault not in call.connection.considered:
            call.connection.considered.add(fault)
            fault.offer(call.connection, None, None, late=late)

    def _show_connection(self, fault: ArmedFault, connection: Connection, *, late: bool) -> None:
        spec, protocol = fault.spec, connection.protocol if connection.relay else None
        if connection.reason is not None or not fault.selector.admits_client(connection.client):
            return
        if protocol is not None and protocol not in spec.protocols:
            fault.passed_over[protocol] = fault.passed_over.get(protocol, 0) + 1
            return
        if protocol == "grpc" and spec.prepares and not fault.selector.exhausted:
            FaultRun(fault, connection, None, None, 0).prepare()
        known_to_suit = protocol is not None or {"grpc", "http"} <= set(spec.protocols)
        whole = spec.unit == "connection" and not fault.selector.looks_at_calls
        if whole and known_to_suit and fault not in connection.considered:
            connection.considered.add(fault)
            fault.offer(connection, None, None, late=late)

    def _show_open_call(self, fault: ArmedFault, call: Call) -> None:
        if not self._admits(fault, call):
            return
        if fault in self._by_request:
            for request in list(call.requests):
                live = (
                    call.request is request
                    or self.runtime.now - max(request.started, request.answered_at) < _LIVE_SECONDS
                )
                if live and fault.selector.admits_model(request.model):
                    fault.offer(call.connection, call, request, late=True)
        elif fault in self._by_call:
            if any(map(fault.selector.admits_model, [call.model, *(each.model for each in call.requests)])):
                self._offer_call(fault, call, late=True)
            elif call.request is None and not fault.selector.exhausted:
                call.undecided = (*call.undecided, fault)
