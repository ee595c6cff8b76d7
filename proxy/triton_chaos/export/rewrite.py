"""A recording's chunks and events, with what a policy forbids taken out.

- Order and times stay. Rows wait only until the messages that they carry are settled, or HELD_BYTES wait.
- What cannot be decoded cannot be checked, and so never passes: chunks without the state before them are
  dropped, and garbage is replaced by as many bytes of other garbage.
- For a capture, a connection that is taken up at a checkpoint is `Identified` anew, and made-up frames open it.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from triton_chaos.export.bodies import Span
from triton_chaos.export.edit import Policy
from triton_chaos.export.http1 import Http1Stream, redact_lines
from triton_chaos.export.http2 import Call, Http2Stream, redact_fields
from triton_chaos.record import events
from triton_chaos.record.events import Chunk, Event
from triton_chaos.record.pieces import Fading
from triton_chaos.wire.headers import Headers
from triton_chaos.wire.limits import MIB
from triton_chaos.wire.peers import CLIENT, SERVER, ProtocolError
from triton_chaos.wire.tap import FORWARDED, RECEIVED, SENT, OpenConnection

HELD_BYTES = 256 * MIB
MADE_UP = "(made up)"
"""Stands in for the fault of a chunk that was never on the wire."""
_ROW_BYTES = 1024
_GARBAGE = b"\xff"
_Side = tuple[int, int]
"""A peer and a way. The client's bytes flow where the two are equal."""
_SIDES = ((CLIENT, RECEIVED), (SERVER, SENT), (SERVER, RECEIVED), (CLIENT, SENT))


class _Connection:
    def __init__(self, policy: Policy, protocol: str, *, from_start: bool) -> None:
        self.streams: dict[_Side, Http1Stream | Http2Stream] = {}
        for peer in (CLIENT, SERVER):
            calls: Fading[int, Call] = Fading()
            requests: deque[Headers] = deque()
            for way in (RECEIVED, SENT):
                self.streams[peer, way] = (
                    Http1Stream(policy, requests, response=peer != way)
                    if protocol == "http"
                    else Http2Stream(policy, calls, response=peer != way)
                )
        self.followed = set(_SIDES if from_start else ())
        self.broken: set[_Side] = set()

    def finish(self) -> None:
        for stream in self.streams.values():
            stream.finish(in_order=False)


@dataclass(slots=True)
class _Draft:
    """A chunk, as the spans that it has in each byte stream that it belongs to."""

    chunk: Chunk
    sides: dict[_Side, list[Span]] = field(default_factory=dict)
    unsettled: list[Span] = field(default_factory=list)

    def is_ready(self, *, force: bool) -> bool:
        while self.unsettled:
            if message := self.unsettled[-1].message:
                if not force:
                    return False
                message.settle()
            self.unsettled.pop()
        return True


def rewrite(rows: Iterable[Chunk | Event], policy: Policy) -> Iterator[Chunk | Event]:
    rewriter = _Rewriter(policy)
    for row in rows:
        if isinstance(row, Chunk):
            rewriter.chunk(row)
        else:
            rewriter.event(row)
        yield from rewriter.release(HELD_BYTES)
    yield from rewriter.release(0)


class _Rewriter:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._connections: dict[int, _Connection] = {}
        self._waiting: deque[tuple[_Draft | Chunk | Event, int]] = deque()
        self._held = 0

    def release(self, most_held: int) -> Iterator[Chunk | Event]:
        while self._waiting:
            row, size = self._waiting[0]
            if not isinstance(row, _Draft):
                yield row
            elif row.is_ready(force=self._held > most_held):
                yield from self._chunks(row)
            else:
                return
            self._waiting.popleft()
            self._held -= size

    def chunk(self, chunk: Chunk) -> None:
        if not (connection := self._connections.get(chunk.conn)):
            return
        draft, peer = _Draft(chunk), chunk.peer
        for side in ((peer, RECEIVED), (1 - peer, SENT)) if chunk.way == FORWARDED else ((peer, chunk.way),):
            if side in connection.followed:
                spans = draft.sides[side] = self._spans(connection, side, bytes(chunk.data), chunk.omitted)
                draft.unsettled += [span for span in spans if span.message]
        # A capture fills in the omitted bytes, so they will take memory too.
        size = len(chunk.data) + (chunk.omitted if self._policy.capture else 0)
        self._hold(draft, size * len(draft.sides))

    def event(self, event: Event) -> None:
        connection, redactor = self._connections.get(getattr(event, "conn", 0)), self._policy.redactor
        match event:
            case events.Identified():
                self._connections[event.conn] = _Connection(self._policy, event.protocol, from_start=True)
            case events.Checkpoint():
                event = event._replace(connections=[self._adopt(event.t, each) for each in event.connections])
            case events.Positioned():
                event = self._resume(connection, event)
            case events.Gap():
                while self._connections:
                    self._connections.popitem()[1].finish()
            case events.Shut() if connection:
                self._shut(connection, event)
            case events.Closed():
                if connection:
                    self._connections.pop(event.conn).finish()
                event = event._replace(reason=redactor.text(event.reason))
            case events.Fired():
                event = event._replace(action=redactor.text(event.action))
            case events.Note():
                event = event._replace(data=redactor.data(event.data))
        self._hold(event)

    def _hold(self, row: _Draft | Chunk | Event, size: int = 0) -> None:
        self._waiting.append((row, size + _ROW_BYTES))
        self._held += size + _ROW_BYTES

    def _spans(self, connection: _Connection, side: _Side, data: bytes, omitted: int) -> list[Span]:
        if side in connection.broken:
            return [Span(self._garbage(data), omitted)]
        stream, spans = connection.streams[side], list[Span]()
        try:
            stream.feed(data, omitted, spans)
        except ProtocolError:
            connection.broken.add(side)
            stream.finish(in_order=False)
            spans.append(Span(self._garbage(stream.rest), opens_frame=True))
        return spans

    def _garbage(self, data: bytes) -> bytes:
        return _GARBAGE * len(data) if self._policy.edits else data

    def _shut(self, connection: _Connection, shut: events.Shut) -> None:
        side = shut.peer, shut.way
        stream = connection.streams[side]
        stream.finish(in_order=not shut.reset)
        if side not in connection.broken and stream.rest.strip(b"\r\n"):
            connection.broken.add(side)
            self._hold(Chunk(shut.t, shut.conn, *side, self._garbage(stream.rest), shut.fault))

    def _adopt(self, t: float, listed: OpenConnection) -> OpenConnection:
        policy = self._policy
        if listed.protocol and listed.id not in self._connections:
            connection = self._connections[listed.id] = _Connection(policy, listed.protocol, from_start=False)
            if policy.capture:
                self._hold(events.Identified(t, listed.id, listed.protocol))
            for side in _SIDES:
                calls = {(call.stream, call.server_stream)[side[0]]: call for call in listed.calls}
                calls.pop(0, None)
                self._make_up(t, listed.id, side, connection.streams[side].reopen(calls))
        redacted = [
            replace(
                call,
                request_headers=redact_fields(policy, call.request_headers),
                response_headers=redact_fields(policy, call.response_headers),
            )
            for call in listed.calls
        ]
        return replace(listed, calls=redacted)

    def _resume(self, connection: _Connection | None, event: events.Positioned) -> events.Positioned:
        side, position = (event.peer, event.way), event.position
        if connection and side not in connection.followed:
            connection.followed.add(side)
            self._make_up(event.t, event.conn, side, connection.streams[side].resume(position))
        return event._replace(
            position=replace(position, table=(), head=redact_lines(self._policy, position.head))
        )

    def _make_up(self, t: float, conn: int, side: _Side, frames: list[bytes]) -> None:
        for frame in frames if self._policy.capture else ():
            self._hold(Chunk(t, conn, *side, frame, MADE_UP))

    def _chunks(self, draft: _Draft) -> Iterator[Chunk]:
        chunk = draft.chunk
        sides = {side: _joined(spans, by_frame=self._policy.capture) for side, spans in draft.sides.items()}
        both = list(sides.values())
        if len(both) == 2 and both[0] == both[1] and not self._policy.capture:
            sides = {(chunk.peer, FORWARDED): both[0]}
        for side, parts in sides.items():
            for data, omitted in parts:
                yield Chunk(chunk.t, chunk.conn, *side, data, chunk.fault, omitted)


def _joined(spans: list[Span], *, by_frame: bool) -> list[tuple[bytes, int]]:
    """As few chunks as can hold the spans, or else one for each frame."""
    chunks: list[tuple[bytes, int]] = []
    parts: list[bytes] = []
    omitted = 0
    for span in spans:
        if (omitted and span.data) or (by_frame and span.opens_frame):
            chunks.append((b"".join(parts), omitted))
            parts, omitted = [], 0
        parts.append(span.data)
        omitted += span.omitted
    return [chunk for chunk in (*chunks, (b"".join(parts), omitted)) if any(chunk)]
