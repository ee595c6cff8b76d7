"""Turns one leg of a recording into actions, in one pass and in the recording's order.

The default mode reads the client's leg, and `--wire` the server's. An action refers only to actions before it,
so a player that stops reading can always work off what it has. Nothing of a call is emitted before its first
request has been accepted. Each `Open` is followed by one `Finish`, and each `Connect` by one `Close`.
"""

import itertools
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from triton_chaos.record import events
from triton_chaos.record.calls import ENDED, REQUEST, RESPONSE, RESUMED, STARTED, Call, Tracker
from triton_chaos.record.messages import Message
from triton_chaos.record.pieces import Fading, Piece
from triton_chaos.record.scan import Scan
from triton_chaos.record.traffic import pieces
from triton_chaos.replay import selection
from triton_chaos.replay.actions import AckDelay, Action, Anchor, Close, Connect, Control, Park, Reset, Skip
from triton_chaos.replay.payload import Payload, Unsendable, has_body, read_payload
from triton_chaos.replay.plan import Plan
from triton_chaos.replay.role import Role
from triton_chaos.replay.selection import Selection
from triton_chaos.replay.witness import ALTERING
from triton_chaos.wire.http2 import frames
from triton_chaos.wire.limits import QUEUED_CONTROL_FRAMES
from triton_chaos.wire.peers import CLIENT, SERVER

_CONTROLS = (frames.SETTINGS, frames.PING, frames.GOAWAY, frames.WINDOW_UPDATE)
_OPEN_SEQUENCES = 20_000
_VACANCIES = 1024


@dataclass
class _Connection:
    id: int
    protocol: str
    started: float
    own: bool = False
    """A fault opened it."""
    number: int | None = None
    """Its lane, once it is part of the replay."""
    closed: bool = False
    client_left: bool = False
    settings: dict[int, int] | None = None
    roles: dict[int, Role] = field(default_factory=dict)
    latest: Role | None = None
    """The call on which something happened last."""
    heard_absent: bool = False
    """The server's latest DATA was for a call that is not replayed."""
    vacancies: deque[Anchor] = field(default_factory=lambda: deque(maxlen=_VACANCIES))
    altered: Fading[int, None] = field(default_factory=Fading)
    unacknowledged: dict[int, deque[float]] = field(default_factory=dict)


class Script:
    def __init__(self, scan: Scan, plan: Plan, chosen: Selection) -> None:
        self._scan, self._plan, self._chosen = scan, plan, chosen
        self._peer = plan.peer
        self._tracker = Tracker(self._peer, None)
        self._blanked = bool(scan.header.meta.get("blanked"))
        self._out: list[Action] = []
        self._connections: dict[int, _Connection] = {}
        self._roles: dict[Call, tuple[Role, _Connection]] = {}
        self._sequences: dict[tuple[str | None, int | str], tuple[int, Role]] = {}
        self._vacancies: deque[tuple[int, float]] = deque(maxlen=_VACANCIES)
        self._altering: set[str] = set()
        self._tickets, self._lanes = itertools.count(), itertools.count()
        self._sequence_numbers = itertools.count()

    def __iter__(self) -> Iterator[list[Action]]:
        """Often an empty list, so that a caller gets its turn during long stretches that are left out."""
        tracker, t = self._tracker, 0.0
        for item in pieces(self._scan, [self._peer]):
            self._out, t = [], max(t, item.t)
            if isinstance(item, Piece):
                self._piece(item)
            else:
                self._event(item)
                self._steps(tracker.feed(item), t)
                if isinstance(item, events.Closed) and item.conn in self._connections:
                    self._close(self._connections.pop(item.conn), t)
            yield self._out
        self._out = []
        self._steps(tracker.finish(), t)
        for connection in self._connections.values():
            self._close(connection, t)
        yield self._out

    def _piece(self, piece: Piece) -> None:
        connection, outgoing = self._connections.get(piece.conn), piece.peer == piece.way
        if connection is None:
            return
        if not piece.stream and self._plan.wire and piece.type in _CONTROLS:
            self._control(connection, piece, outgoing)
        if role := connection.roles.get(piece.stream):
            role.see(piece, outgoing)
            if piece.type == frames.DATA and not outgoing:
                connection.heard_absent = not role.opened
        self._steps(self._tracker.feed(piece), piece.t, piece)
        if role := role or connection.roles.get(piece.stream):
            if outgoing and piece.ends_stream:
                role.half_close(piece.t)
            connection.latest = role if role.opened else connection.latest

    def _steps(
        self, found: list[tuple[int, Call, Message | None]], t: float, piece: Piece | None = None
    ) -> None:
        requests = [message for kind, _, message in found if kind == REQUEST]
        last = requests[-1] if requests and piece and piece.ends_stream else None
        for kind, call, message in found:
            if kind == STARTED:
                self._start(call)
                continue
            role, connection = self._roles[call]
            if call.client_stream in connection.altered or (
                call.protocol == "http" and self._altering & call.faults.keys()
            ):
                role.doubt(t, "a recorded fault changed its answer")
            if kind == REQUEST and message:
                self._request(role, connection, message, message is last)
            elif kind == RESPONSE and message:
                role.respond(message)
            elif kind == RESUMED:
                role.resume()
            elif kind == ENDED:
                self._end(role, connection, t)

    def _start(self, call: Call) -> None:
        connection = self._connections.setdefault(
            call.conn, _Connection(call.conn, call.protocol, call.started)
        )
        role = Role(call, next(self._lanes), self._plan, self._emit)
        role.wanted = next(self._tickets) in self._chosen or role.streamed
        role.wanted &= not connection.closed and (self._plan.wire or not connection.own)
        self._roles[call] = role, connection
        connection.roles[call.stream] = role
        if not role.streamed and call.partial:
            self._skip(role, selection.NOT_RECORDED)
        elif call.protocol == "http" and not has_body(call.request_headers):
            self._open(role, connection, None, None)

    def _request(self, role: Role, connection: _Connection, message: Message, last: bool) -> None:
        chosen = (not role.streamed or next(self._tickets) in self._chosen) and role.wanted
        try:
            payload = read_payload(message, role.call.request_headers) if chosen else None
        except Unsendable:
            payload = None
            self._skip(role, selection.NOT_RECORDED)
        if payload and (reason := self._objection(payload)):
            payload = None
            self._skip(role, reason)
        follows = self._follow_sequence(role, payload) if payload and payload.sequence_id else None
        if payload:
            payload.zeroed |= self._blanked and bool(payload.headers.endpoint)
        if payload and (role.opened or self._open(role, connection, payload, follows)):
            role.send(message, payload, follows, last=last)
        else:
            role.leave_out(message)

    def _objection(self, payload: Payload) -> str | None:
        if payload.shared_memory and not self._plan.shared_memory:
            return selection.SHARED_MEMORY
        if not (payload.complete or self._plan.wire):
            return selection.NOT_RECORDED
        begun = payload.sequence_start or (payload.model, payload.sequence_id) in self._sequences
        return selection.NO_SEQUENCE_START if payload.sequence_id and not begun else None

    def _follow_sequence(self, role: Role, payload: Payload) -> Anchor | None:
        """Numbers its sequence. Returns how far the previous request had come, if that was on another call."""
        key = payload.model, payload.sequence_id
        known = self._sequences.pop(key, None)
        number, previous = known or (next(self._sequence_numbers), role)
        payload.sequence = number
        if not payload.sequence_end:
            self._sequences[key] = number, role
            if len(self._sequences) > _OPEN_SEQUENCES:
                del self._sequences[next(iter(self._sequences))]
        return None if previous is role else previous.anchor

    def _open(
        self, role: Role, connection: _Connection, first: Payload | None, follows: Anchor | None
    ) -> bool:
        headers = role.call.request_headers
        if connection.closed:
            self._skip(role, selection.NOT_RECORDED)
        elif selection.leaves_upstream(headers):
            self._skip(role, selection.OTHER_HOST)
        elif not self._plan.server_changes and selection.changes_server(headers, first):
            self._skip(role, selection.CHANGES_SERVER)
        if not role.wanted:
            return False
        after = connection.vacancies.pop() if connection.vacancies else None
        role.open(self._connect(connection, role.call.started), first, after, follows)
        return True

    def _skip(self, role: Role, reason: str) -> None:
        if role.wanted and role.call.client_stream:
            self._emit(Skip(role.call.started, role.number, reason))
        role.wanted &= role.streamed

    def _end(self, role: Role, connection: _Connection, t: float) -> None:
        call = role.call
        del self._roles[call]
        if connection.roles.get(call.stream) is role:
            del connection.roles[call.stream]
        if not role.opened and not role.left_out and (self._chosen.everything or not role.streamed):
            self._open(role, connection, None, None)
        if call.abandoned and not self._plan.wire:
            role.drop(Reset, call.ended or t, frames.CANCEL)
        if role.opened:
            role.finish(t)
            connection.vacancies.append(role.anchor)

    def _connect(self, connection: _Connection, t: float) -> int:
        if connection.number is None:
            connection.number = next(self._lanes)
            t = connection.started if self._chosen.everything and connection.started else t
            after = self._vacancies.pop() if self._vacancies else None
            settings = None if connection.settings is None else dict(connection.settings)
            self._emit(Connect(t, connection.number, connection.protocol, after, settings))
        return connection.number

    def _control(self, connection: _Connection, piece: Piece, outgoing: bool) -> None:
        if piece.type == frames.SETTINGS and len(piece.data) % 6:
            return  # Malformed. The decoder has reported it.
        asks = piece.type in (frames.PING, frames.SETTINGS) and not piece.flags & frames.ACK
        waiting = connection.unacknowledged.setdefault(piece.type, deque(maxlen=QUEUED_CONTROL_FRAMES))
        lane = None if connection.closed else connection.number
        if not outgoing:
            waiting += [piece.t] if asks else []
        elif piece.type in (frames.PING, frames.SETTINGS) and not asks:
            if waiting and (seconds := piece.t - waiting.popleft()) >= 0 and lane is not None:
                self._emit(AckDelay(piece.t, lane, piece.type, seconds))
        elif piece.type == frames.PING and connection.heard_absent:
            # gRPC answers DATA with a PING. Without that DATA, a few of them earn `too_many_pings`.
            connection.heard_absent = False
        elif lane is not None:
            if piece.t <= self._plan.wanted.until or any(each.opened for each in connection.roles.values()):
                anchor = connection.latest.anchor if connection.latest else None
                self._emit(Control(piece.t, lane, piece.type, piece.data, anchor))
        elif piece.type == frames.SETTINGS and not connection.closed:
            connection.settings = (connection.settings or {}) | dict(frames.parse_settings(piece.data))
            if self._chosen.everything:
                self._connect(connection, piece.t)

    def _event(self, event: events.Event) -> None:
        connection = self._connections.get(getattr(event, "conn", 0))
        match event:
            case events.Opened():
                self._connections[event.conn] = _Connection(event.conn, "", event.t, event.client == "proxy")
            case events.Identified() if connection:
                connection.protocol = event.protocol
                if self._chosen.everything and not (self._plan.wire or connection.own):
                    self._connect(connection, event.t)
            case events.Checkpoint():
                for each in event.connections:
                    found = _Connection(each.id, each.protocol or "", 0.0, each.client == "proxy")
                    self._connections.setdefault(each.id, found)
            case events.Fired() if connection and event.action in ALTERING:
                self._altering.add(event.fault)
                if connection.protocol == "grpc":
                    connection.altered[event.stream] = None
                    connection.altered.retire(event.stream)
            case events.Gap():
                for role, _ in self._roles.values():
                    role.doubt(event.t, "part of it lies in a gap of the recording")
            case events.Shut() if connection and event.peer == event.way:
                # The recorded proxy also closes the server's leg when it stops, and that is no traffic.
                connection.client_left |= event.peer == CLIENT
                if self._plan.wire and event.peer == SERVER and (event.fault or connection.client_left):
                    for role in connection.roles.values():
                        role.drop(Park, event.t)
                    self._steps(self._tracker.feed(event._replace(reset=True)), event.t)
                    self._close(connection, event.t, reset=event.reset)

    def _close(self, connection: _Connection, t: float, *, reset: bool = False) -> None:
        if connection.number is not None and not connection.closed:
            self._emit(Close(t, connection.number, reset))
            self._vacancies.append((connection.number, t))
        connection.closed = True

    def _emit(self, action: Action) -> None:
        self._out.append(action)
