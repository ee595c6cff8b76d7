"""The two peers of a connection. A direction is named by its sender, and `1 - peer` is the other one."""

from typing import Final, Literal

CLIENT: Final = 0
SERVER: Final = 1

Peer = Literal["client", "server"]
PEERS: Final[tuple[Peer, Peer]] = ("client", "server")

Protocol = Literal["grpc", "http"]
"""`grpc` stands for all HTTP/2, and `http` for HTTP/1.1."""


class ProtocolError(Exception):
    """A peer broke its protocol or passed a limit. It costs that peer its connection."""

    def __init__(self, reason: str, code: int = 1) -> None:
        super().__init__(reason)
        self.code = code
        """The HTTP/2 error code. The default is PROTOCOL_ERROR."""
