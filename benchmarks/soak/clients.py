"""Scripted clients for both protocols."""

import asyncio

from benchmarks.soak.endpoint import USUAL_WINDOW, Endpoint, Stream
from triton_chaos.wire.http2 import frames
from triton_chaos.wire.limits import MIB

USUAL_HOST, OTHER_HOST = "127.0.0.1", "127.0.0.2"
"""Where a client comes from, so that `client=` can select some connections and spare the others."""


def request_headers(path, mode=None):
    start = ((":method", "POST"), (":scheme", "http"), (":path", path), (":authority", "soak"))
    return (
        *start,
        ("content-type", "application/grpc"),
        ("te", "trailers"),
        *[("x-soak", mode)] * bool(mode),
    )


class Call(Stream):
    """`done` says whether it ended with the status OK."""

    def __init__(self, client, id, sink):
        super().__init__(id)
        self.client, self.data, self._ok = client, bytearray(), False
        self.on_data = sink or self.data.extend
        self.done = asyncio.get_running_loop().create_future()

    def on_headers(self, headers):
        self._ok = (b"grpc-status", b"0") in headers.fields

    def on_end(self):
        if not self.done.done():
            self.done.set_result(self._ok)
        self.client.reset(self)

    def on_abort(self):
        if not self.done.done():
            self.done.set_result(False)


class Http2Client(Endpoint):
    preface = frames.PREFACE
    next_id = 1

    def __init__(self, window=USUAL_WINDOW, opening=b""):
        super().__init__(window)
        self._opening = opening

    @classmethod
    async def connect(cls, address, host=USUAL_HOST, window=USUAL_WINDOW, opening=b""):
        """`opening` goes in the same write as the preface."""
        client = cls(window, opening)
        await asyncio.get_running_loop().create_connection(lambda: client, *address, local_addr=(host, 0))
        return client

    def connection_made(self, transport):
        super().connection_made(transport)
        self.write(self._opening)

    def start(self, path, *items, mode=None, sink=None):
        """Opens a call and sends those items of an outbox. `sink` gets the response's bytes."""
        call = self.open(sink)
        self.send_headers(call, request_headers(path, mode))
        self.send(call, *items)
        return call

    def open(self, sink=None):
        """A call whose headers the caller writes."""
        call = self.streams[self.next_id] = Call(self, self.next_id, sink)
        self.next_id += 2
        if self.closed:
            self._abort(call)
        return call

    def violation(self, what):
        raise AssertionError(f"the client got {what}")

    def close(self):
        self.transport.abort()


class Http1Client:
    def __init__(self, reader, writer):
        self.reader, self.writer, self.transport = reader, writer, writer.transport
        self.closed = False

    @classmethod
    async def connect(cls, address, host=USUAL_HOST):
        return cls(*await asyncio.open_connection(*address, local_addr=(host, 0), limit=MIB))

    async def post(self, path, pieces, sink, headers=""):
        """Whether a whole response with the status 200 came. If not, the connection is closed."""
        head = (
            f"POST {path} HTTP/1.1\r\nHost: soak\r\n{headers}Content-Length: {sum(map(len, pieces))}\r\n\r\n"
        )
        try:
            self.writer.write(head.encode())
            for piece in pieces:
                self.writer.write(piece)
                await self.writer.drain()
            if await self._response(sink):
                return True
        except (OSError, EOFError, RuntimeError):
            pass
        self.close()
        return False

    async def _response(self, sink):
        head = (await self.reader.readuntil(b"\r\n\r\n")).lower()
        if b"chunked" in head:
            while size := int(await self.reader.readuntil(b"\r\n"), 16):
                sink((await self.reader.readexactly(size + 2))[:-2])
            await self.reader.readexactly(2)
        else:
            size = int(head.split(b"content-length:")[1].split()[0])
            for done in range(0, size, MIB):
                sink(await self.reader.readexactly(min(MIB, size - done)))
        return head.startswith(b"http/1.1 200")

    def close(self):
        self.closed = True
        self.transport.abort()
