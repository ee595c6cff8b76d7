"""The least that a uvloop proxy can do: it copies bytes. Usage: floor.py LISTEN_PORT UPSTREAM_PORT"""

import asyncio
import sys

import uvloop


class Side(asyncio.Protocol):
    def __init__(self, other=None):
        self.other = other
        self.early = []

    def connection_made(self, transport):
        self.transport = transport
        if self.other is None:
            self.dialling = asyncio.ensure_future(self.dial())

    async def dial(self):
        loop = asyncio.get_running_loop()
        _, self.other = await loop.create_connection(lambda: Side(self), "127.0.0.1", int(sys.argv[2]))
        self.other.transport.writelines(self.early)

    def data_received(self, data):
        if self.other is None:
            self.early.append(data)
        elif not self.other.transport.is_closing():
            self.other.transport.write(data)

    def pause_writing(self):
        self.other.transport.pause_reading()

    def resume_writing(self):
        self.other.transport.resume_reading()

    def connection_lost(self, error):
        if self.other is not None:
            self.other.transport.close()


async def main():
    server = await asyncio.get_running_loop().create_server(Side, "127.0.0.1", int(sys.argv[1]))
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main())
