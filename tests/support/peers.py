"""Two strict h2 peers with the relay between them. A protocol violation raises."""

import functools
from collections import defaultdict, deque
from dataclasses import dataclass, field

import h2.config
import h2.connection
import h2.events
import h2.settings
import hpack

from tests.support import messages
from tests.support.bench import Bench
from triton_chaos.wire.peers import CLIENT, SERVER

HUFFMAN = functools.cache(hpack.Encoder().huffman_coder.encode)
"""Its time grows with the square of a header's length, and the long ones repeat."""
OK = [("grpc-status", "0")]
RESPONSE_HEADERS = [(":status", "200"), ("content-type", "application/grpc")]


@dataclass
class Seen:
    """What a peer has received on one stream."""

    headers: dict | None = None
    trailers: dict | None = None
    data: bytearray = field(default_factory=bytearray)
    arrivals: list = field(default_factory=list)  # (time, size) of each DATA frame
    ended: bool = False
    reset: int | None = None
    reset_at: float | None = None

    @property
    def messages(self):
        return messages.split(self.data)

    @property
    def status(self):
        return (self.trailers or self.headers or {}).get("grpc-status")


class Peer:
    def __init__(self, bench, client_side, settings=None):
        self.bench = bench
        config = h2.config.H2Configuration(client_side=client_side, header_encoding="latin-1")
        self.h2 = h2.connection.H2Connection(config)
        self.h2.encoder.huffman_coder.encode = HUFFMAN
        self.h2.initiate_connection()
        if settings:
            self.h2.update_settings(settings)
        self.streams = defaultdict(Seen)
        self.events = []
        self.outbox = defaultdict(deque)  # what waits for credit, by stream
        self.unsent = bytearray()
        self.total = bytearray()
        self.reads = True  # whether it gives credit back

    def open(self, path=messages.UNARY, *headers, end=False):
        stream = self.h2.get_next_available_stream_id()
        start = [(":method", "POST"), (":scheme", "http"), (":path", path), (":authority", "test")]
        self.h2.send_headers(stream, [*start, ("content-type", "application/grpc"), *headers], end_stream=end)
        return stream

    def call(self, *requests, path=messages.UNARY, headers=(), end=True):
        stream = self.open(path, *headers)
        self.send(stream, b"".join(requests), end=end)
        return stream

    def send(self, stream, data=b"", *, end=False, trailers=None, padding=None):
        self.outbox[stream].append([memoryview(data), end, trailers, padding])

    def answer(self, stream, *responses, end=True):
        if not getattr(self.streams[stream], "answered", False):
            self.streams[stream].answered = True
            self.h2.send_headers(stream, RESPONSE_HEADERS)
        for response in responses:
            self.send(stream, response)
        if end:
            self.send(stream, trailers=OK)

    def queued(self, stream):
        return sum(len(item[0]) for item in self.outbox.get(stream, ()))

    def is_open(self, stream):
        return stream in self.h2.streams and not self.h2.streams[stream].closed

    def output(self, most=None):
        for stream in list(self.outbox):
            queue = self.outbox[stream]
            while queue and self.is_open(stream) and self._send(stream, queue[0]):
                queue.popleft()
            if not queue or not self.is_open(stream):
                del self.outbox[stream]
        self.unsent += self.h2.data_to_send()
        data = bytes(self.unsent[:most])
        del self.unsent[:most]
        self.total += data
        return data

    def _send(self, stream, item):
        _, end, trailers, padding = item
        while item[0]:
            room = min(self.h2.local_flow_control_window(stream), self.h2.max_outbound_frame_size)
            pad = padding if padding is not None and room > padding + 1 else None
            room -= 0 if pad is None else pad + 1
            if room <= 0:
                return False
            piece, item[0] = item[0][:room], item[0][room:]
            self.h2.send_data(stream, bytes(piece), end_stream=end and not item[0], pad_length=pad)
            if not item[0]:
                end = False
        if trailers:
            self.h2.send_headers(stream, trailers, end_stream=True)
        elif end:
            self.h2.end_stream(stream)
        return True

    def receive(self, data):
        for event in self.h2.receive_data(data):
            self.events.append(event)
            seen = self.streams[event.stream_id] if isinstance(event, STREAM_EVENTS) else None
            if isinstance(event, h2.events.RequestReceived | h2.events.ResponseReceived):
                seen.headers = dict(event.headers)
            elif isinstance(event, h2.events.TrailersReceived):
                seen.trailers = dict(event.headers)
            elif isinstance(event, h2.events.DataReceived):
                seen.data += event.data
                seen.arrivals.append((self.bench.now, len(event.data)))
                self._give_back(event)
            elif isinstance(event, h2.events.StreamEnded):
                seen.ended = True
            elif isinstance(event, h2.events.StreamReset) and event.remote_reset:
                seen.reset, seen.reset_at = event.error_code, self.bench.now
            elif isinstance(event, h2.events.StreamReset):
                raise AssertionError(f"the peer had to reset a stream: {event}")
        # hpack's encoder forgets to announce a new table size if it is told the same size twice.
        self.h2.encoder.header_table.resized = bool(self.h2.encoder.table_size_changes)

    def _give_back(self, event):
        if self.reads and event.flow_controlled_length:
            self.h2.increment_flow_control_window(event.flow_controlled_length)
            if self.is_open(event.stream_id):
                self.h2.increment_flow_control_window(event.flow_controlled_length, event.stream_id)

    def saw(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def settings_seen(self, code):
        changes = [event.changed_settings for event in self.saw(h2.events.RemoteSettingsChanged)]
        return [change[code].new_value for change in changes if code in change]


STREAM_EVENTS = (
    h2.events.RequestReceived,
    h2.events.ResponseReceived,
    h2.events.TrailersReceived,
    h2.events.DataReceived,
    h2.events.StreamEnded,
    h2.events.StreamReset,
)


class Pair:
    """A client and a server on one relayed connection."""

    def __init__(self, *specs, bench=None, client_settings=None, server_settings=None, greet=True):
        self.bench = bench or Bench(*specs)
        self.link = self.bench.link()
        self.client = Peer(self.bench, True, client_settings)
        self.server = Peer(self.bench, False, server_settings)
        self.peers = (self.client, self.server)
        if greet:
            self.sync()

    def push(self, peer, most=None):
        """Hands the relay some of what that peer has to say. Returns whether there was any."""
        if not self.link.ports[peer].reading or (peer == SERVER and not self.link.dialled):
            return False
        data = self.peers[peer].output(most)
        if data:
            (self.link.from_server if peer else self.link.from_client)(data)
        return bool(data)

    def pull(self, peer, most=None):
        data = self.link.ports[peer].read(most)
        if data:
            self.peers[peer].receive(data)
        return bool(data)

    def sync(self):
        """Moves bytes until none is left to move, with the clock standing still."""
        while any([self.push(CLIENT), self.pull(SERVER), self.push(SERVER), self.pull(CLIENT)]):
            pass
        self.bench.assert_no_fault_failed()

    def wait(self, seconds):
        until = self.bench.now + seconds
        self.sync()
        while self.bench.step(until):
            self.sync()


WIDE = {
    h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: 2**30,
    h2.settings.SettingCodes.MAX_FRAME_SIZE: 2**24 - 1,
}


def wide_pair(*specs, **options):
    pair = Pair(*specs, client_settings=WIDE, server_settings=WIDE, **options)
    for peer in pair.peers:
        peer.h2.increment_flow_control_window(2**30)
    pair.sync()
    return pair
