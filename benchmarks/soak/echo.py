"""The scripted upstream: `python -m benchmarks.soak.echo GRPC_PORT HTTP_PORT WINDOW`.

It echoes each request, several times on a streaming call. The header `x-soak` asks for something else:

    digest      the size and the hash of the request
    SIZE        one message of that size
    endless     responses for as long as they are taken
    silent      nothing

It writes to stderr only if the proxy breaks a rule of HTTP/2.
"""

import asyncio
import contextlib
import itertools
import sys

import uvloop

from benchmarks.soak import payloads
from benchmarks.soak.endpoint import Endpoint, Stream
from triton_chaos.wire import grpc
from triton_chaos.wire.http2 import frames
from triton_chaos.wire.limits import MIB

_HEADERS = ((":status", "200"), ("content-type", "application/grpc"))
_OK = (("grpc-status", "0"),)
_EVENTS_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


class Echo(Stream):
    def __init__(self, server, id, streaming):
        super().__init__(id)
        self.server, self.streaming = server, streaming
        self.data, self.answered = bytearray(), False

    def answer(self, *items):
        if not self.answered:
            self.answered = True
            self.server.send_headers(self, _HEADERS)
        self.server.send(self, *items)

    def on_data(self, data):
        self.data += data
        while self.streaming and len(self.data) >= 5:
            stop = 5 + grpc.PREFIX.unpack_from(self.data)[1]
            if stop > len(self.data):
                break
            self.answer(payloads.stream_responses(bytes(self.data[:stop])))
            del self.data[:stop]

    def on_end(self):
        self.answer(*[bytes(self.data)] * bool(self.data), _OK)


class Special(Echo):
    def __init__(self, server, id, mode):
        super().__init__(server, id, streaming=False)
        self.mode, self.digest = mode, payloads.Digest()

    def on_data(self, data):
        self.digest.add(data)

    def on_end(self):
        if self.mode == "digest":
            self.answer(grpc.framed(bytes(self.digest)), _OK)
        elif self.mode == "endless":
            self.answer(itertools.repeat(payloads.ENDLESS_RESPONSE))
        elif self.mode != "silent":
            self.answer(payloads.large_message(int(self.mode)), _OK)


class Http2Server(Endpoint):
    _last_id = 0

    def accept(self, stream_id, headers):
        if stream_id <= self._last_id:
            return self.violation(f"HEADERS on stream {stream_id}, after stream {self._last_id}")
        self._last_id = stream_id
        if stream_id % 128 == 1:
            self.write(frames.frame(frames.PING, 0, 0, bytes(8)))
        mode = dict(headers.fields).get(b"x-soak", b"" if headers.endpoint else b"digest").decode()
        streaming = headers.path == payloads.STREAM
        stream = Special(self, stream_id, mode) if mode else Echo(self, stream_id, streaming)
        self.streams[stream_id] = stream
        return stream

    def violation(self, what):
        print(f"the server got {what}", file=sys.stderr, flush=True)
        self.transport.abort()


async def serve_http(reader, writer):
    with contextlib.suppress(OSError, EOFError, RuntimeError), contextlib.closing(writer):
        while True:
            line, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().lower().strip().split("\r\n")
            headers = dict(each.split(": ", 1) for each in lines)
            for piece in await _reply(
                reader, line, int(headers.get("content-length", 0)), headers.get("x-soak")
            ):
                writer.write(piece)
                await writer.drain()
                if headers.get("x-soak"):
                    await asyncio.sleep(0)


async def _reply(reader, line, length, mode):
    if mode == "digest":
        digest = payloads.Digest()
        while digest.size < length:
            digest.add(await reader.readexactly(min(MIB, length - digest.size)))
        return _whole([bytes(digest)])
    body = await reader.readexactly(length)
    if mode == "endless":
        return itertools.chain([_EVENTS_HEAD], itertools.repeat(_chunk(payloads.ENDLESS_EVENT)))
    if mode:
        return _whole(list(payloads.large_message(int(mode))))
    if "generate_stream" in line:
        return [_EVENTS_HEAD, *map(_chunk, payloads.events(body)), _chunk(b"")]
    return [b"".join(_whole([body]))]


def _whole(pieces):
    return [b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % sum(map(len, pieces)), *pieces]


def _chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


async def main(grpc_port, http_port, window):
    loop = asyncio.get_running_loop()
    servers = [
        await loop.create_server(lambda: Http2Server(window), "127.0.0.1", grpc_port, backlog=4096),
        await asyncio.start_server(serve_http, "127.0.0.1", http_port, backlog=4096, limit=MIB),
    ]
    print("ready", flush=True)
    await asyncio.to_thread(sys.stdin.read)  # It ends with whoever started it.
    for server in servers:
        server.close()


if __name__ == "__main__":
    uvloop.run(main(*map(int, sys.argv[1:])))
