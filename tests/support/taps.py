"""A tap that rebuilds the four byte streams of each connection."""

from collections import defaultdict

from triton_chaos.wire.tap import FORWARDED, RECEIVED, SENT


class StreamTap:
    wants_checkpoint = False

    def __init__(self, payload_limit=None):
        self.payload_limit = payload_limit
        self.streams = defaultdict(bytearray)  # by (peer, way), with zeros for what was omitted
        self.stored = 0

    def chunk(self, t, conn, peer, way, data, fault=None, omitted=0):
        self.stored += len(data)
        for key in [(peer, RECEIVED), (1 - peer, SENT)] if way == FORWARDED else [(peer, way)]:
            self.streams[key] += bytes(data) + bytes(omitted)

    def __getattr__(self, event):
        return lambda *details: None
