"""What the relay asks of the code that injects faults. The relay knows no fault."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol, TypeVar

if TYPE_CHECKING:
    from triton_chaos.wire.calls import Call, RelayedRequest
    from triton_chaos.wire.connection import Connection
    from triton_chaos.wire.message import QueuedMessage

T = TypeVar("T")


def without(items: tuple[T, ...], item: T) -> tuple[T, ...]:
    """Hooks and limits are kept in tuples, so that one may come or go while they are gone through."""
    at = items.index(item)
    return items[:at] + items[at + 1 :]


class Holdable(Protocol):
    """Something on its way to a peer that a hook may hold back or drop."""

    dropped: bool
    cause: str | None

    def hold(self) -> None: ...

    def release(self) -> None:
        """Undoes one `hold`. It goes on its way when none is left."""


class Hook(Protocol):
    """One fault at work on one connection, call or request."""

    def message(self, sender: int, message: QueuedMessage) -> None: ...

    def ping(self, sender: int) -> None: ...

    def ping_ack(self, sender: int, ack: Holdable) -> None: ...

    def settings(self, sender: int, values: dict[int, int]) -> None: ...

    def goaway(self, sender: int, code: int, debug: bytes) -> None: ...

    def end(self) -> None:
        """Its unit is over."""


class Director(Protocol):
    """Decides which faults hit what, by attaching hooks."""

    selects_requests: bool

    def connection_seen(self, connection: Connection) -> None:
        """Called when it is accepted, and again when its protocol is known."""

    def call_opened(self, call: Call) -> None:
        """Sets `call.undecided` if the choice has to wait for a model."""

    def model_seen(self, call: Call, model: str | None) -> None:
        """A model of an undecided call. None if the message does not tell."""

    def request_opened(self, call: Call, request: RelayedRequest) -> None: ...
