"""One end of an HTTP/2 connection: far cheaper than h2, and still strict about windows and frame sizes."""

import asyncio
from collections import deque

import hpack

from triton_chaos.wire.http2 import frames
from triton_chaos.wire.http2.blocks import BlockDecoder
from triton_chaos.wire.limits import KIB, MIB

USUAL_WINDOW = MIB
HUGE_WINDOW = frames.MAX_31
_HUGE_FRAME = 4 * MIB
_TURN = 256 * KIB


class Stream:
    """`outbox` holds bytes, iterators of bytes, and last a tuple of trailers. An empty one is a bare END_STREAM."""

    def __init__(self, id):
        self.id = id
        self.credit = 0
        """Beyond the peer's initial window."""
        self.unreturned = 0
        self.gives_credit = True
        self.outbox = deque()
        self.open_halves = 2

    def on_headers(self, headers): ...

    def on_data(self, data): ...

    def on_end(self): ...

    def on_abort(self): ...


class Endpoint(asyncio.Protocol):
    preface = b""

    def __init__(self, window=USUAL_WINDOW):
        self.window = window
        self.streams = {}
        self.closed = False
        self.goaway = None
        self._largest_frame = _HUGE_FRAME if window == HUGE_WINDOW else frames.SAFE_FRAME_SIZE
        self._peer = {frames.INITIAL_WINDOW_SIZE: 65535, frames.MAX_FRAME_SIZE: frames.SAFE_FRAME_SIZE}
        self._credit, self._unreturned = 65535, 0
        self._input, self._skip = bytearray(), 0 if self.preface else len(frames.PREFACE)
        self._decoder, self._encoder, self._blocks = BlockDecoder(), hpack.Encoder(), {}
        self._block, self._block_flags = b"", 0
        self._ready, self._starved, self._output = {}, {}, []
        self._scheduled = self._congested = False

    def accept(self, stream_id, headers):
        """A server returns the stream that these headers open."""

    def violation(self, what):
        raise NotImplementedError

    def connection_made(self, transport):
        self.transport, self._loop = transport, asyncio.get_running_loop()
        settings = [(frames.INITIAL_WINDOW_SIZE, self.window), (frames.MAX_FRAME_SIZE, self._largest_frame)]
        self.write(self.preface + frames.settings(settings) + frames.window_update(0, self.window - 65535))

    def connection_lost(self, exc):
        self.closed = True
        for stream in list(self.streams.values()):
            self._abort(stream)

    def pause_writing(self):
        self._congested = True

    def resume_writing(self):
        self._congested = False
        self._schedule()

    # Sending.

    def write(self, data):
        self._output.append(data)
        self._schedule()

    def send_headers(self, stream, fields, end=False):
        if (block := self._blocks.get(fields)) is None:
            block = self._encoder.encode(fields)
            if len(block) == len(fields) and min(block) >= 0x80:
                self._blocks[fields] = block
            else:
                self._blocks.clear()
        self.write(frames.header_frames(stream.id, block, end_stream=end))

    def send(self, stream, *items):
        stream.outbox.extend(items)
        self._ready[stream] = None
        self._schedule()

    def reset(self, stream, code=frames.CANCEL):
        if stream.id in self.streams:
            self.write(frames.reset(stream.id, code))
            self._abort(stream)

    def return_credit(self, stream):
        if stream.unreturned and stream.id in self.streams:
            self.write(frames.window_update(stream.id, stream.unreturned))
            stream.unreturned = 0

    def _schedule(self):
        if not self._scheduled:
            self._scheduled = True
            self._loop.call_soon(self._flush)

    def _flush(self):
        room = 0 if self._congested else _TURN
        for stream in list(self._ready):
            if room > 0:
                del self._ready[stream]
                room = self._drain(stream, room)
        output, self._output, self._scheduled = self._output, [], False
        if not self.transport.is_closing():
            self.transport.write(b"".join(output))
            if self._ready and not self._congested:
                self._schedule()

    def _drain(self, stream, room):
        outbox = stream.outbox
        while outbox and room > 0:
            item = outbox[0]
            if isinstance(item, tuple):
                self._finish(stream, outbox.popleft())
            elif not isinstance(item, bytes | memoryview):
                piece = next(item, None)
                outbox.popleft() if piece is None else outbox.appendleft(piece)
            elif size := self._send_data(stream, outbox):
                room -= size
            else:
                return room
        if outbox:
            self._ready[stream] = None
        return room

    def _send_data(self, stream, outbox):
        window = self._peer[frames.INITIAL_WINDOW_SIZE] + stream.credit
        size = min(len(outbox[0]), window, self._credit, self._peer[frames.MAX_FRAME_SIZE])
        if size <= 0:
            if window > 0:
                self._starved[stream] = None
            return 0
        data = outbox.popleft()
        if size < len(data):
            outbox.appendleft(memoryview(data)[size:])
        last = len(outbox) == 1 and outbox[0] == ()
        self._output += frames.header(frames.DATA, last, stream.id, size), memoryview(data)[:size]
        self._credit -= size
        stream.credit -= size
        if last:
            outbox.clear()
            self._close_half(stream)
        return size

    def _finish(self, stream, trailers):
        if trailers:
            self.send_headers(stream, trailers, end=True)
        else:
            self.write(frames.frame(frames.DATA, frames.END_STREAM, stream.id))
        self._close_half(stream)

    def _close_half(self, stream):
        stream.open_halves -= 1
        if not stream.open_halves:
            self.streams.pop(stream.id, None)

    def _abort(self, stream):
        del self.streams[stream.id]
        stream.outbox.clear()
        stream.on_abort()

    # Receiving.

    def data_received(self, data):
        buffer = self._input
        buffer += data
        pos = self._skip
        if pos > len(buffer):
            return
        while len(buffer) - pos >= 9:
            word, flags, stream_id = frames.HEADER.unpack_from(buffer, pos)
            stop = pos + 9 + (word >> 8)
            if word >> 8 > self._largest_frame:
                self.violation(f"a frame of {word >> 8} bytes")
            if stop > len(buffer):
                break
            self._frame(word & 0xFF, flags, stream_id, buffer[pos + 9 : stop])
            pos = stop
        del buffer[:pos]
        self._skip = 0

    def _frame(self, kind, flags, stream_id, payload):
        stream = self.streams.get(stream_id)
        if kind == frames.DATA:
            self._data(stream, flags, payload)
        elif kind in (frames.HEADERS, frames.CONTINUATION):
            self._block += payload
            self._block_flags |= flags
            if flags & frames.END_HEADERS:
                self._headers(stream, stream_id)
        elif kind == frames.WINDOW_UPDATE:
            self._window_update(stream, stream_id, frames.WORD.unpack(payload)[0])
        elif kind == frames.RST_STREAM and stream:
            self._abort(stream)
        elif kind == frames.SETTINGS and not flags & frames.ACK:
            self._settings(dict(frames.parse_settings(payload)))
        elif kind == frames.PING and not flags & frames.ACK:
            self.write(frames.frame(frames.PING, frames.ACK, 0, payload))
        elif kind == frames.GOAWAY:
            self.goaway = frames.error_name(frames.WORD.unpack_from(payload, 4)[0]), payload[8:].decode()

    def _data(self, stream, flags, payload):
        self._unreturned += len(payload)
        if stream:
            stream.unreturned += len(payload)
        if max(self._unreturned, stream.unreturned if stream else 0) > self.window:
            self.violation("more DATA than the window allows")
        if self._unreturned >= self.window // 4:
            self.write(frames.window_update(0, self._unreturned))
            self._unreturned = 0
        if stream:
            stream.on_data(payload)
            if flags & frames.END_STREAM:
                self._ended(stream)
            elif stream.gives_credit and stream.unreturned >= self.window // 4:
                self.return_credit(stream)

    def _headers(self, stream, stream_id):
        headers, flags = self._decoder.decode(self._block), self._block_flags
        self._block, self._block_flags = b"", 0
        if stream := stream or self.accept(stream_id, headers):
            stream.on_headers(headers)
            if flags & frames.END_STREAM:
                self._ended(stream)

    def _ended(self, stream):
        self._close_half(stream)
        stream.on_end()

    def _window_update(self, stream, stream_id, increment):
        if stream:
            stream.credit += increment
            self.send(stream)
        elif not stream_id:
            self._credit += increment
            self._ready.update(self._starved)
            self._starved.clear()
            self._schedule()
        window = stream.credit + self._peer[frames.INITIAL_WINDOW_SIZE] if stream else self._credit
        if not increment or window > frames.MAX_31:
            self.violation(f"a WINDOW_UPDATE of {increment}, to {window}")

    def _settings(self, values):
        self._peer.update(values)
        if values.get(frames.HEADER_TABLE_SIZE, size := self._encoder.header_table_size) != size:
            self._encoder.header_table_size = values[frames.HEADER_TABLE_SIZE]
            self._blocks.clear()
        self._ready.update((stream, None) for stream in self.streams.values() if stream.outbox)
        self.write(frames.frame(frames.SETTINGS, frames.ACK, 0))
