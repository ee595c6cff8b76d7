"""What the watchdog is told: the server to watch, and the user's limits."""

import os
from dataclasses import dataclass
from typing import Protocol

from triton_chaos.clients import ClientTls


@dataclass(frozen=True, kw_only=True)
class Watch:
    """When the watchdog speaks up. Times are in seconds."""

    stall_after: float = 30.0
    metrics_url: str | None = None
    server_log: str | os.PathLike[str] | None = None


class ManagedServer(Protocol):
    """A server that this process started."""

    @property
    def pid(self) -> int | None: ...

    @property
    def exit(self) -> str | None: ...

    @property
    def log_path(self) -> os.PathLike[str]: ...

    @property
    def metrics_url(self) -> str: ...


@dataclass(frozen=True)
class Target:
    grpc_address: str
    http_address: str | None
    grpc_tls: ClientTls | None = None
    http_tls: ClientTls | None = None
    server: ManagedServer | None = None
