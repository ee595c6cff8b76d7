"""The header blocks of one direction: the calls that they open and end, and how they are sent on.

Every block is decoded, so that the HPACK state is known. A block passes as it came only if all the earlier ones
did. From the first that does not, all are re-encoded.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from triton_chaos.wire import limits
from triton_chaos.wire.headers import Headers
from triton_chaos.wire.http2 import frames
from triton_chaos.wire.http2.blocks import BlockDecoder, encode_block
from triton_chaos.wire.http2.flow import Block, StreamFlow
from triton_chaos.wire.http2.frames import END_HEADERS, END_STREAM, HEADERS, MAX_31
from triton_chaos.wire.http2.message_finder import ENDLESS
from triton_chaos.wire.peers import CLIENT, SERVER, ProtocolError

if TYPE_CHECKING:
    from triton_chaos.wire.http2.reader import FrameReader

_read_header = frames.HEADER.unpack_from


class BlockReader:
    def __init__(self, reader: FrameReader) -> None:
        self.relay = reader.relay
        self.sender = reader.sender
        self.decoder = BlockDecoder()
        self.reencoding = False
        self._reader = reader
        self._ordinal_in = 0
        self._ordinal_out = 0

    @property
    def in_step(self) -> bool:
        """Whether every block so far has gone on as it came."""
        return not self.reencoding and self._ordinal_in == self._ordinal_out

    def reencode_held(self) -> None:
        """A block that waits now will not be sent as it came."""
        self.reencoding = not self.in_step

    def read_split(self, kind: int, flags: int, stream_id: int, pos: int, stop: int) -> int:
        """Reads a block with padding, a priority or CONTINUATION frames, once all of it is here."""
        data = self._reader.buffer
        fragments = [frames.block_fragment(kind, flags, data[pos + 9 : stop])]
        last_flags = flags
        while not last_flags & END_HEADERS:
            if len(fragments) > limits.CONTINUATIONS:
                raise ProtocolError(
                    f"over {limits.CONTINUATIONS} CONTINUATION frames", frames.ENHANCE_YOUR_CALM
                )
            start = stop = stop + 9
            if stop <= len(data):
                word, last_flags, next_id = _read_header(data, start - 9)
                if word & 0xFF != frames.CONTINUATION or next_id & MAX_31 != stream_id:
                    raise ProtocolError("another frame inside a header block")
                stop += word >> 8
            if stop - pos > limits.HEADER_BYTES:
                raise ProtocolError(
                    f"headers of more than {limits.HEADER_BYTES} bytes", frames.ENHANCE_YOUR_CALM
                )
            if stop > len(data):
                self._reader.need = stop - pos
                return pos
            fragments.append(data[start:stop])
        if kind == HEADERS:
            self.read(b"".join(fragments), flags, stream_id, stop)
        elif self.relay.diverged or self.sender == CLIENT:
            raise ProtocolError("PUSH_PROMISE, which gRPC turns off and faults do not support")
        else:
            self.decoder.decode(b"".join(fragments))
        return stop

    def read(self, block: bytes, flags: int, stream_id: int, stop: int) -> None:
        headers = self.decoder.cache.get(block) or self.decoder.decode(block)
        ordinal, relay = self._ordinal_in, self.relay
        self._ordinal_in += 1
        stream = self._reader.streams.get(stream_id)
        if stream is None:
            if not stream_id:
                raise ProtocolError("HEADERS on stream 0")
            stream = relay.open_stream(stream_id, headers) if self.sender == CLIENT else None
        flow = stream.flows[self.sender] if stream is not None else None
        if flow is None or flow.ended_in:
            if relay.diverged:
                self._reader.take(stop, relay.cause)
            else:
                self._ordinal_out += 1
            return
        stream, end_stream = flow.call, bool(flags & END_STREAM)
        passes = flow.queue is None and (not relay.diverged or self._may_pass(flow, ordinal))
        if passes:
            self._ordinal_out += 1
            if not stream.server_id:
                relay.open_on_server(stream)
        elif flow.queue is None and (stream.server_id or relay.open_on_server(stream)):
            self._reader.take(stop, None)
            flow.emit_block(Block(headers, end_stream))
            passes = True
        else:
            self._hold_block(
                flow, Block(headers, end_stream, self._reader.buffer[self._reader.at : stop], ordinal), stop
            )
        if not flow.opened_in and not 100 <= headers.status < 200:
            flow.opened_in = True
            flow.opened_out = flow.opened_out or passes
            if self.sender == SERVER:
                stream.response_headers = headers
                if flow.valves or flow.throttles:
                    flow.mark_dirty()
            if not headers.is_grpc:
                flow.left = ENDLESS
                flow.passed = True
        if end_stream:
            self._reader.ended(flow, passed=passes, trailers=headers)
        if flow.queue is not None:
            flow.queue.pump()

    def _may_pass(self, flow: StreamFlow, ordinal: int) -> bool:
        if self.reencoding or self._ordinal_out != ordinal or (flow.opened_out and not flow.opened_in):
            return False
        if flow.id_out:
            return flow.id_in == flow.id_out
        return flow.id_in > self.relay.last_ids[SERVER] and not (
            self.relay.own_streams and self.relay.is_crowded()
        )

    def _hold_block(self, flow: StreamFlow, block: Block, stop: int) -> None:
        if flow.call.edited_by and self.sender == CLIENT and not flow.opened_in:
            block.headers, block.raw, block.cause = flow.call.headers, None, flow.call.edited_by
        flow.queue_block(block)
        self._reader.take(stop, flow.manage().discarding or None)

    def send(self, stream_id: int, headers: Headers, block: Block, raw: bytes | None) -> None:
        """Sends a block in this direction: as it came if that is still possible, else re-encoded."""
        if raw is not None and not self.reencoding and block.ordinal == self._ordinal_out:
            self._ordinal_out += 1
            self._reader.writer.control(raw, block.cause)
        else:
            self.reencoding = True
            encoded = frames.header_frames(stream_id, encode_block(headers), end_stream=block.end_stream)
            self._reader.writer.control(encoded, block.cause)
