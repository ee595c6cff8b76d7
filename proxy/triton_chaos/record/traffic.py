"""The second layer of reading: chunks become frames with their bytes, on either leg or on both.

A byte stream is decoded from its start or from a `Position`. After a gap, or bytes that make no sense, it is
left alone until its next position. A position for a stream that is being followed is ignored.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

from triton_chaos.record import events
from triton_chaos.record.events import Chunk, Event
from triton_chaos.record.http1 import Http1Decoder
from triton_chaos.record.http2 import Http2Decoder, Windows
from triton_chaos.record.pieces import MALFORMED, UNDECODED, Detail, Fading, Piece
from triton_chaos.record.problems import Problems
from triton_chaos.record.scan import Scan
from triton_chaos.wire.http1.syntax import DONE
from triton_chaos.wire.http2.frames import DEFAULT_WINDOW, RST_STREAM
from triton_chaos.wire.peers import CLIENT, PEERS, SERVER, ProtocolError
from triton_chaos.wire.tap import FORWARDED, RECEIVED, SENT, OpenCall, Position

_Side = tuple[int, int]
"""A peer and a way. The client's bytes flow where the two are equal: from the client, and to the server."""


def pieces(
    scan: Scan, peers: Collection[int] = (CLIENT, SERVER), detail: Detail = "frames"
) -> Iterator[Piece | Event]:
    """The frames on the legs of `peers`, among the events. Positions come only where needed."""
    traffic = Traffic(scan.problems, peers, detail)
    for item in scan:
        if isinstance(item, Chunk):
            yield from traffic.decode(item)
        else:
            yield from traffic.follow(item)


class _DecodedConnection:
    def __init__(self, protocol: str, detail: Detail) -> None:
        self.protocol, self._detail = protocol, detail
        self.broken: set[_Side] = set()
        self.decoders: dict[_Side, Http1Decoder | Http2Decoder] = {}
        self.client_streams: Fading[int, int] = Fading()
        self.calls: list[OpenCall] = []
        self.newest = 0
        """As of the last checkpoint."""
        self.prompt: dict[_Side, Position] = {}
        """Its positions that came at once."""
        self._unsent: dict[int, None] = {}
        """HTTP/1.1 calls that have neither reached the server nor been answered."""
        self._windows = {(peer, way): Windows() for peer in (CLIENT, SERVER) for way in (RECEIVED, SENT)}
        self._bodiless: tuple[set[int], set[int]] = (set(), set())

    def start(self, peer: int, way: int, position: Position) -> None:
        if self.protocol == "http":
            number = self._last_head(peer, way, position)
            if (peer, way) == (SERVER, SENT):
                self._unsent = {
                    call.stream: None for call in self.calls if not call.server_stream
                } | self._unsent
            self.decoders[peer, way] = Http1Decoder(
                peer, way, position, number, self._bodiless[peer], self._detail == "bytes"
            )
        else:
            own, other = self._windows[peer, way], self._windows[peer, 1 - way]
            self.decoders[peer, way] = Http2Decoder(peer, way, position, own, other, self._detail)

    def forget_windows(self, peer: int) -> None:
        for way in (RECEIVED, SENT):
            self._windows[peer, way].restore(Position())

    def know_windows(self, peer: int) -> None:
        """A leg's windows are right only if no bytes, and so no credit, were waiting at the checkpoint."""
        received, sent = (self.prompt.get((peer, way)) for way in (RECEIVED, SENT))
        if received and sent and not sent.frame and self._windows[peer, RECEIVED].connection is None:
            self._windows[peer, RECEIVED].restore(received)
            self._windows[peer, SENT].restore(sent)

    def pair_heads(self, head: Piece) -> None:
        """On HTTP/1.1 the server's count of calls falls behind with each that the proxy answers itself."""
        if head.peer == CLIENT and head.way == RECEIVED:
            self._unsent[head.stream] = None
        elif head.peer == CLIENT:
            self._unsent.pop(head.stream, None)
        elif head.way == SENT and self._unsent:
            stream = self.client_streams[head.stream] = next(iter(self._unsent))
            del self._unsent[stream]

    def _last_head(self, peer: int, way: int, position: Position) -> int:
        numbers = [number for call in self.calls if (number := (call.stream, call.server_stream)[peer])]
        if not numbers:
            return self.newest - len(self.calls)
        return max(numbers) if peer == way else min(numbers) - (position.body[0] == DONE)


class Traffic:
    """Decodes every connection."""

    def __init__(self, problems: Problems, peers: Collection[int], detail: Detail) -> None:
        self._problems, self._peers, self._detail = problems, peers, detail
        self._framing = detail == "bytes"
        self._connections: dict[int, _DecodedConnection] = {}
        self._undecoded, self._checkpoint_t = 0, -1.0
        self._sides: dict[_Side, list[_Side]] = {}
        for peer in (CLIENT, SERVER):
            ways = {RECEIVED: [(peer, RECEIVED)], SENT: [(peer, SENT)]}
            ways[FORWARDED] = [(peer, RECEIVED), (1 - peer, SENT)]
            for way, sides in ways.items():
                self._sides[peer, way] = [side for side in sides if side[0] in peers]

    def decode(self, chunk: Chunk) -> list[Piece]:
        out: list[Piece] = []
        connection, followed = self._connections.get(chunk.conn), True
        for side in self._sides[chunk.peer, chunk.way]:
            if connection and (decoder := connection.decoders.get(side)):
                try:
                    decoder.feed(chunk, out)
                except ProtocolError as error:
                    out += self._give_up(connection, chunk, side, str(error))
            else:
                followed = False
                if self._framing and connection and side in connection.broken:
                    out.append(
                        Piece(*chunk[:2], *side, None, UNDECODED, 0, 0, 0, bytes(chunk.data), chunk.omitted)
                    )
        if not followed:
            self._undecoded += 1
            message = f"{self._undecoded} chunks could not be decoded without the missing ones before them"
            self._problems.add("undecoded", chunk.t, message, key="chunks")
        return _on_client_leg(connection, out) if connection else out

    def follow(self, event: Event) -> list[Piece | Event]:
        connection = self._connections.get(getattr(event, "conn", 0))
        match event:
            case events.Identified():
                self._identify(event)
            case events.Checkpoint():
                self._adopt(event)
            case events.Gap():
                for each in self._connections.values():
                    each.decoders.clear()
                    each.broken.clear()
            case events.Mapped() if connection:
                connection.client_streams[event.server_stream] = event.stream
            case events.Positioned():
                return self._position(connection, event) if connection and event.peer in self._peers else []
            case events.Shut() if connection:
                return [*self._shut(connection, event), event]
            case events.Closed():
                self._connections.pop(event.conn, None)
        return [event]

    def _position(self, connection: _DecodedConnection, event: events.Positioned) -> list[Piece | Event]:
        side = event.peer, event.way
        if needed := side not in connection.decoders:
            connection.start(*side, replace(event.position, windows={}))
            connection.forget_windows(event.peer)
        if event.t == self._checkpoint_t:
            connection.prompt[side] = event.position
            connection.know_windows(event.peer)
        return [event] if needed else []

    def _identify(self, event: events.Identified) -> None:
        connection = self._connections[event.conn] = _DecodedConnection(event.protocol, self._detail)
        for peer in self._peers:
            for way in (RECEIVED, SENT):
                connection.start(
                    peer, way, Position(preface_pending=peer == way, windows={0: DEFAULT_WINDOW})
                )

    def _adopt(self, checkpoint: events.Checkpoint) -> None:
        known, self._connections, self._checkpoint_t = self._connections, {}, checkpoint.t
        for each in checkpoint.connections:
            if each.protocol:
                connection = self._connections[each.id] = known.get(each.id) or _DecodedConnection(
                    each.protocol, self._detail
                )
                connection.calls, connection.newest, connection.prompt = each.calls, each.newest or 0, {}
                for call in each.calls:
                    if call.server_stream not in (0, call.stream):
                        connection.client_streams[call.server_stream] = call.stream

    def _shut(self, connection: _DecodedConnection, shut: events.Shut) -> list[Piece]:
        out: list[Piece] = []
        side = shut.peer, shut.way
        if decoder := connection.decoders.get(side):
            if decoder.rest.strip(b"\r\n"):
                chunk = Chunk(shut.t, shut.conn, shut.peer, shut.way, decoder.rest, shut.fault)
                out += self._give_up(connection, chunk, side, "cut short")
            elif not shut.reset:
                decoder.finish(shut.t, shut.conn, out)
        return _on_client_leg(connection, out)

    def _give_up(self, connection: _DecodedConnection, chunk: Chunk, side: _Side, reason: str) -> list[Piece]:
        rest = connection.decoders.pop(side).rest
        connection.broken.add(side)
        whose = f"{('from', 'to')[side[1]]} the {PEERS[side[0]]}"
        self._problems.add("undecoded", chunk.t, f"connection {chunk.conn}, bytes {whose}: {reason}")
        size = len(chunk.data) + chunk.omitted
        where = chunk.t, chunk.conn, *side, chunk.fault
        undecoded = [Piece(*where, UNDECODED, 0, 0, 0, rest)] if self._framing else []
        return [Piece(*where, MALFORMED, 0, 0, size, reason.encode()), *undecoded]


def _on_client_leg(connection: _DecodedConnection, found: list[Piece]) -> list[Piece]:
    streams = connection.client_streams
    for piece in found:
        if piece.headers and connection.protocol == "http":
            connection.pair_heads(piece)
        if piece.peer == SERVER and piece.stream in streams:
            piece.client_stream = streams[piece.stream]
            if piece.type == RST_STREAM or (piece.ends_stream and piece.way == RECEIVED):
                streams.retire(piece.stream)
        else:
            piece.client_stream = piece.stream
    return found
