"""Describes where one direction of an HTTP/2 connection stands, so that a recording can start there."""

from triton_chaos.wire.http2.flow import StreamFlow
from triton_chaos.wire.http2.frames import INITIAL_WINDOW_SIZE
from triton_chaos.wire.http2.reader import FrameReader
from triton_chaos.wire.tap import Position


def positions(reader: FrameReader) -> tuple[Position, Position]:
    """As received, and as sent on."""
    ledger, decoder = reader.ledger, reader.blocks.decoder
    # A block that waits is in the sender's table and not yet in the receiver's, and only one table is known.
    reader.blocks.reencode_held()
    received = Position(reader.preface_pending, decoder.table, decoder.table_size)
    sent = Position(
        reader.preface_pending, () if reader.blocks.reencoding else decoder.table, decoder.table_size
    )
    received.initial_window = ledger.told[INITIAL_WINDOW_SIZE]
    sent.initial_window = ledger.asked[INITIAL_WINDOW_SIZE]
    received.windows[0], sent.windows[0] = ledger.credit - ledger.owed, ledger.credit
    for flow in ledger.flows():
        if flow.id_in:
            received.windows[flow.id_in] = received.initial_window + flow.credit - flow.owed
            if place := _place_in(flow):
                received.messages[flow.id_in] = place
        if flow.id_out:
            sent.windows[flow.id_out] = sent.initial_window + flow.credit
            if place := _place_out(flow):
                sent.messages[flow.id_out] = place
    if frame := reader.frame:
        received.frame = (frame.stream_id, frame.flags, frame.left, frame.padding)
        if frame.passes:
            sent.frame = (frame.flow.id_out if frame.flow else frame.stream_id, *received.frame[1:])
    return received, sent


def _place_in(flow: StreamFlow) -> tuple[int, bytes] | None:
    if flow.head is None:
        return (flow.left, b"") if flow.left else None
    return (0, bytes(flow.head)) if len(flow.head) < 5 else (flow.size - len(flow.head), b"")


def _place_out(flow: StreamFlow) -> tuple[int, bytes] | None:
    if flow.passed:
        return _place_in(flow)
    leaving = flow.queue.leaving if flow.queue else None
    if leaving is None:
        return None
    to_come, prefix = (None if leaving.complete else _place_in(flow)) or (0, b"")
    return (0, prefix) if prefix else (leaving.buffered + to_come, b"")
