"""Opens the server's leg of each connection, to the address that the user named and no other."""

import asyncio
import logging
import os
import socket
import ssl

from triton_chaos.address import Address
from triton_chaos.errors import InputError
from triton_chaos.serve.legs import Leg, ServerLeg
from triton_chaos.serve.listeners import Listeners
from triton_chaos.serve.tls import UpstreamTls, upstream_context
from triton_chaos.wire.connection import Connection
from triton_chaos.wire.peers import Protocol

log = logging.getLogger(__name__)
CONNECT_SECONDS = 5.0


class Upstream:
    def __init__(
        self,
        address: Address,
        protocol: Protocol,
        tls: UpstreamTls | None,
        listeners: Listeners,
        legs: set[Leg],
    ) -> None:
        if not address.port:
            raise InputError(f"the upstream {address} needs a port other than 0")
        self.address = address
        self.tls = tls
        self._context = upstream_context(tls, protocol) if tls else None
        self._listeners = listeners
        self._legs = legs
        self._dialling: set[asyncio.Task[None]] = set()
        self._trouble: str | None = None
        self._last_host: str | None = None

    async def check(self) -> None:
        """A name that does not resolve may yet, as a container's does once that has started."""
        try:
            await asyncio.wait_for(self._resolve(), CONNECT_SECONDS)
        except (OSError, asyncio.TimeoutError) as error:
            self._report(error)

    def dial(self, connection: Connection) -> None:
        task = asyncio.get_running_loop().create_task(self._dial(connection))
        self._dialling.add(task)
        task.add_done_callback(self._dialling.discard)

    async def close(self) -> None:
        for task in self._dialling:
            task.cancel()
        await asyncio.gather(*self._dialling, return_exceptions=True)

    async def _resolve(self) -> list[str]:
        found = await asyncio.get_running_loop().getaddrinfo(*self.address, type=socket.SOCK_STREAM)
        hosts = list(dict.fromkeys(str(each[4][0]) for each in found))
        if any(self._listeners.include(host, self.address.port) for host in hosts):
            raise InputError(f"the upstream {self.address} is the proxy's own address, so traffic would loop")
        return sorted(hosts, key=lambda host: host != self._last_host)

    async def _dial(self, connection: Connection) -> None:
        try:
            await asyncio.wait_for(self._connect(connection), CONNECT_SECONDS)
        except (OSError, InputError, asyncio.TimeoutError) as error:
            if connection.relay is None:
                connection.connect_failed(self._report(error))
        else:
            if self._trouble is not None:
                log.info("the upstream %s is back", self.address)
            self._trouble = None

    async def _connect(self, connection: Connection) -> None:
        hosts = await self._resolve()
        name = (self.tls.server_name or self.address.host) if self.tls else None
        for host in hosts:
            try:
                await asyncio.get_running_loop().create_connection(
                    lambda: ServerLeg(self._legs, connection),
                    host,
                    self.address.port,
                    ssl=self._context,
                    server_hostname=name,
                )
            except OSError as error:
                if host == hosts[-1] or isinstance(error, ssl.SSLError):
                    raise
            else:
                self._last_host = host
                return

    def _report(self, error: Exception) -> str:
        """Logs each kind of trouble once, until the upstream is back."""
        if isinstance(error, asyncio.TimeoutError):
            why = f"no answer within {CONNECT_SECONDS:g} s"
        elif isinstance(error, ssl.SSLError):
            why = f"TLS failed: {getattr(error, 'verify_message', None) or error.reason or error}"
        elif isinstance(error, socket.gaierror):
            why = "its name does not resolve"
        elif isinstance(error, OSError) and error.errno:
            why = os.strerror(error.errno).lower()
        else:
            why = str(error) or "it closed the connection during the TLS handshake"
        trouble = f"cannot reach the upstream {self.address}: {why}"
        if trouble != self._trouble:
            log.warning("%s", trouble)
        self._trouble = trouble
        return trouble
