"""TLS on the two legs."""

import os
import ssl
from dataclasses import dataclass
from pathlib import Path

from triton_chaos.clients import ClientTls
from triton_chaos.errors import InputError
from triton_chaos.wire.peers import Protocol

File = str | os.PathLike[str]


@dataclass(frozen=True)
class ListenerTls:
    """TLS towards clients. Files are PEM. With `client_ca`, clients must show a certificate that it signed."""

    cert: File
    key: File | None = None
    client_ca: File | None = None


@dataclass(frozen=True)
class UpstreamTls:
    """TLS towards the server. Files are PEM; without `ca`, the system's roots are trusted.

    Triton's HTTP port has no TLS, so a separate HTTP upstream is plain unless `http` is set.
    """

    ca: File | None = None
    cert: File | None = None
    key: File | None = None
    server_name: str | None = None
    verify: bool = True
    http: bool = False


def listener_context(tls: ListenerTls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(tls.cert, tls.key, password="")
        if tls.client_ca:
            context.load_verify_locations(tls.client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
    except OSError as error:
        files = ", ".join(str(path) for path in (tls.cert, tls.key, tls.client_ca) if path)
        raise InputError(f"cannot load the TLS files {files}: {error}") from None
    # A client that offers both, such as curl, is no gRPC client, and Triton's HTTP port has no HTTP/2.
    context.set_alpn_protocols(["http/1.1", "h2"])
    return context


def client_tls(tls: UpstreamTls) -> ClientTls:
    ca, cert, key = (Path(path) if path else None for path in (tls.ca, tls.cert, tls.key))
    return ClientTls(ca, cert, key, tls.server_name)


def upstream_context(tls: UpstreamTls, protocol: Protocol) -> ssl.SSLContext:
    context = client_tls(tls).ssl_context()
    if not tls.verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    context.set_alpn_protocols(["h2" if protocol == "grpc" else "http/1.1"])
    return context
