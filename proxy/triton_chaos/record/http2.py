"""Decodes one byte stream of HTTP/2, and keeps its sender's flow-control windows."""

from triton_chaos.record.events import Chunk
from triton_chaos.record.pieces import FRAMING, Detail, Piece
from triton_chaos.wire import limits
from triton_chaos.wire.http2 import frames
from triton_chaos.wire.http2.blocks import BlockDecoder
from triton_chaos.wire.http2.frames import CONTINUATION, DATA, END_STREAM, HEADER, HEADERS, MAX_31, PADDED
from triton_chaos.wire.peers import ProtocolError
from triton_chaos.wire.tap import Position


class Windows:
    """What one sender may still send. A window that is not known is None."""

    def __init__(self) -> None:
        self.initial = frames.DEFAULT_WINDOW
        self.connection: int | None = None
        self.streams: dict[int, int] = {}
        """Relative to `initial`, so that SETTINGS need not visit each."""

    def restore(self, position: Position) -> None:
        self.initial = position.initial_window
        self.connection = position.windows.get(0)
        self.streams = {stream: left - self.initial for stream, left in position.windows.items() if stream}

    def change(self, piece: Piece, of_connection: int, of_stream: int) -> None:
        if self.connection is None:
            return
        piece.connection_window = self.connection = self.connection + of_connection
        if piece.stream in self.streams:
            self.streams[piece.stream] += of_stream
            piece.window = self.initial + self.streams[piece.stream]


class Http2Decoder:
    """`own` are the windows of this stream's sender, and `other` those of the opposite stream on its leg."""

    def __init__(
        self, peer: int, way: int, position: Position, own: Windows, other: Windows, detail: Detail = "frames"
    ) -> None:
        self._framing = detail == "bytes"
        self._skipped = (frames.WINDOW_UPDATE, frames.PING) if detail == "calls" else ()
        self._peer, self._way, self._own, self._other = peer, way, own, other
        self._from_client = peer == way
        self._preface_pending = position.preface_pending
        self._blocks = BlockDecoder(position.table, position.table_size)
        self._stream, self._flags, self._left, self._padding = position.frame or (0, 0, 0, 0)
        self._length = self._left + self._padding
        self._opening: Piece | None = None
        self._block = b""
        self.rest = b""
        """The start of a frame that is not whole yet."""
        own.restore(position)

    def feed(self, chunk: Chunk, out: list[Piece]) -> None:
        """Raises ProtocolError at bytes that make no sense, after adding those that did."""
        data = self.rest + chunk.data if self.rest else bytes(chunk.data)
        pos, size, omitted = 0, len(data), chunk.omitted
        where = chunk.t, chunk.conn, self._peer, self._way, chunk.fault
        try:
            if self._preface_pending:
                if not frames.PREFACE.startswith(data[: len(frames.PREFACE)]):
                    raise ProtocolError("no HTTP/2 preface")
                if size >= len(frames.PREFACE):
                    pos, self._preface_pending = len(frames.PREFACE), False
                    self._frame(chunk, frames.PREFACE, out)
            while not self._preface_pending:
                continued = bool(self._left or self._padding)
                if not continued:
                    if size - pos < 9:
                        break
                    word, flags, stream = HEADER.unpack_from(data, pos)
                    kind, length, stream = word & 0xFF, word >> 8, stream & MAX_31
                    if kind != DATA:
                        if length > limits.HEADER_BYTES:
                            raise ProtocolError(f"a frame of type {kind} and {length} bytes")
                        if size - pos - 9 < length:
                            break
                        pos += 9 + length
                        if kind not in self._skipped:
                            out.append(Piece(*where, kind, flags, stream, length, data[pos - length : pos]))
                            self._control(out[-1])
                        continue
                    if flags & PADDED and size - pos < 10:
                        break
                    start, pos = pos, self._start_data(data, pos + 9, flags, stream, length)
                    if self._framing:
                        self._frame(chunk, data[start:pos], out)
                elif pos == size and not omitted:
                    break
                pos, omitted = self._data(chunk, data, pos, omitted, continued, out)
        finally:
            self.rest = data[pos:]
        if omitted:
            raise ProtocolError("omitted bytes outside a DATA frame")

    def finish(self, t: float, conn: int, out: list[Piece]) -> None:
        """A FIN ends nothing in HTTP/2."""

    def _frame(self, chunk: Chunk, data: bytes, out: list[Piece], *, continued: bool = False) -> None:
        if self._framing:
            out.append(Piece(*chunk[:2], self._peer, self._way, None, FRAMING, 0, 0, 0, data, 0, continued))

    def _start_data(self, data: bytes, pos: int, flags: int, stream: int, length: int) -> int:
        self._stream, self._flags, self._length, self._left = stream, flags, length, length
        if not flags & PADDED:
            return pos
        if data[pos] >= length:
            raise ProtocolError("a DATA frame that is shorter than its padding")
        self._left, self._padding = length - 1 - data[pos], data[pos]
        return pos + 1

    def _data(
        self, chunk: Chunk, data: bytes, pos: int, omitted: int, continued: bool, out: list[Piece]
    ) -> tuple[int, int]:
        """Takes what there is of the current frame. Returns the position and the omitted bytes left."""
        part = data[pos : pos + self._left]
        pos += len(part)
        skipped = min(omitted, self._left - len(part))
        self._left -= len(part) + skipped
        padding = 0
        if self._padding and not self._left:
            if omitted > skipped and pos == len(data):
                raise ProtocolError("omitted padding")
            padding = min(self._padding, len(data) - pos)
            pos, self._padding = pos + padding, self._padding - padding
        head = DATA, self._flags, self._stream, self._length
        piece = Piece(
            chunk.t, chunk.conn, self._peer, self._way, chunk.fault, *head, part, skipped, continued
        )
        out.append(piece)
        if padding:
            self._frame(chunk, data[pos - padding : pos], out, continued=True)
        if not continued:
            self._own.change(piece, -self._length, -self._length)
        if self._flags & END_STREAM and not (self._left or self._padding):
            piece.ends_stream = True
            self._own.streams.pop(self._stream, None)
        return pos, omitted - skipped

    def _control(self, piece: Piece) -> None:
        kind = piece.type
        if kind == HEADERS or kind == frames.PUSH_PROMISE:
            self._opening, self._block = piece, frames.block_fragment(kind, piece.flags, piece.data)
            self._end_block(piece)
        elif kind == CONTINUATION:
            if not self._opening or len(self._block) > limits.HEADER_BYTES:
                raise ProtocolError("a stray or endless CONTINUATION")
            self._block += piece.data
            self._end_block(piece)
        elif kind == frames.WINDOW_UPDATE and piece.length == 4:
            increment = frames.WORD.unpack(piece.data)[0] & MAX_31
            self._other.change(piece, 0 if piece.stream else increment, increment)
        elif kind == frames.RST_STREAM:
            self._own.streams.pop(piece.stream, None)
            self._other.streams.pop(piece.stream, None)
        elif kind == frames.SETTINGS:
            settings = dict(frames.parse_settings(piece.data))
            self._other.initial = settings.get(frames.INITIAL_WINDOW_SIZE, self._other.initial)

    def _end_block(self, last: Piece) -> None:
        opening = self._opening
        if not (opening and last.flags & frames.END_HEADERS):
            return
        opening.headers, self._opening = self._blocks.decode(self._block), None
        if opening.type == HEADERS:
            if self._from_client and opening.headers.path:
                self._own.streams[opening.stream] = self._other.streams[opening.stream] = 0
            if opening.flags & END_STREAM:
                opening.ends_stream = True
                self._own.streams.pop(opening.stream, None)
