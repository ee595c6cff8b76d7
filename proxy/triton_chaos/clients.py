"""gRPC and HTTP clients that talk to exactly the address given, on connections of their own.

Each library is imported on first use, since either takes a noticeable time.
"""

from __future__ import annotations

import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from triton_chaos.errors import InputError

if TYPE_CHECKING:
    import aiohttp
    import grpc

GRPC_SERVICE = "/inference.GRPCInferenceService"

_CHANNEL_OPTIONS = {
    "grpc.max_send_message_length": -1,
    "grpc.max_receive_message_length": -1,
    "grpc.enable_http_proxy": 0,
    "grpc.enable_retries": 0,
    "grpc.use_local_subchannel_pool": 1,  # Else channels to one address share a TCP connection.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 200,
}


@dataclass(frozen=True)
class ClientTls:
    """How to reach a server over TLS. Files are PEM; without `ca`, the default roots are trusted."""

    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None
    server_name: str | None = None
    """The name that the certificate must carry, where that is not the host of the address."""

    def ssl_context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca)
            if self.cert:
                context.load_cert_chain(self.cert, self.key, password="")
        except OSError as error:
            files = ", ".join(str(path) for path in (self.ca, self.cert, self.key) if path)
            raise InputError(f"cannot load the TLS files {files}: {error}") from None
        return context


def grpc_channel(
    address: str, tls: ClientTls | None = None, *, options: Sequence[tuple[str, int | str]] = ()
) -> grpc.aio.Channel:
    """A channel with no limit on message size, no retries and no proxy, which reconnects promptly."""
    import grpc

    settings: dict[str, int | str] = {**_CHANNEL_OPTIONS, **dict(options)}
    target = f"dns:///{address}"  # Else a host named `unix` or `xds` would be read as a scheme.
    if tls is None:
        return grpc.aio.insecure_channel(target, list(settings.items()))
    tls.ssl_context()  # gRPC would report a bad file only as a failure to connect.
    if tls.server_name:
        settings["grpc.ssl_target_name_override"] = tls.server_name
    ca, key, cert = (path.read_bytes() if path else None for path in (tls.ca, tls.key or tls.cert, tls.cert))
    return grpc.aio.secure_channel(
        target, grpc.ssl_channel_credentials(ca, key, cert), list(settings.items())
    )


def unary_method(channel: grpc.aio.Channel, path: str) -> grpc.aio.UnaryUnaryMultiCallable[bytes, bytes]:
    """A unary method that takes and gives serialized messages."""
    return channel.unary_unary(path)


def stream_method(channel: grpc.aio.Channel, path: str) -> grpc.aio.StreamStreamMultiCallable[bytes, bytes]:
    """A bidirectional method that takes and gives serialized messages."""
    return channel.stream_stream(path)


def http_session(tls: ClientTls | None = None) -> aiohttp.ClientSession:
    """A session with no timeout, cookies or proxy.

    Give each request `allow_redirects=False`, and under TLS `server_hostname=tls.server_name`.
    """
    import aiohttp

    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=tls.ssl_context() if tls else True, limit=0),
        timeout=aiohttp.ClientTimeout(),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=["Accept-Encoding"],
        trust_env=False,
    )


def http_url(address: str, path: str, tls: ClientTls | None = None) -> str:
    return f"{'https' if tls else 'http'}://{address}{path}"
