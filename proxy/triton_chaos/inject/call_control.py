"""What a fault can do to a call and to its messages. The relay keeps both legs legal."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from triton_chaos.inject.effects import Effect, Held
from triton_chaos.wire import limits
from triton_chaos.wire.hooks import without
from triton_chaos.wire.http2.frames import INITIAL_WINDOW_SIZE
from triton_chaos.wire.message import QueuedMessage, Stage
from triton_chaos.wire.pacing import Pacer, Valve
from triton_chaos.wire.peers import PEERS, Peer, Protocol

if TYPE_CHECKING:
    from triton_chaos.inject.fault_run import FaultRun

_PIECES_A_SECOND = 20


def piece_size(rate: float) -> int:
    """A size that makes this rate look smooth."""
    return int(min(max(1, rate / _PIECES_A_SECOND), limits.MIB))


class MessageControl(Held):
    """A request or a response: a gRPC message, an HTTP message with its head, or a server-sent event."""

    def __init__(self, run: FaultRun, message: QueuedMessage) -> None:
        super().__init__(run, message)
        self._message = message
        self.model = message.request.model if message.request else None
        self.request_id = message.request.id if message.request else ""
        self.size = message.size
        """In bytes, if it is known."""
        self.final = message.final
        """Whether it is known to be the last response to its request."""
        self.closing = message.closing
        """It is no response but the end of an event stream, which marks none as final."""

    def when(self, stage: Stage, action: Callable[[], object]) -> None:
        """Runs `action` just before its `start` leaves, or once its `middle` or its `end` has left."""
        self._message.marks.append((stage, lambda: self._run.guarded(action)))


class CallControl:
    def __init__(self, run: FaultRun) -> None:
        if run.call is None:
            raise AttributeError("a connection fault has no call")
        self._run = run
        self._call = run.call

    @property
    def streaming(self) -> bool:
        """Whether it can carry many requests."""
        return self._call.multiplexed

    @property
    def protocol(self) -> Protocol:
        """`grpc` or `http`."""
        return self._call.connection.protocol or "grpc"

    @property
    def under_way(self) -> bool:
        """Whether the fault was added after the server had been sent a request of it."""
        return self._run.late and (self._call.request is not None or self._call.model is not None)

    def header(self, name: str) -> str:
        """A request header's value, or an empty string."""
        return self._call.headers.get(name.lower())

    def set_header(self, name: str, value: str) -> None:
        """Changes a request header of a gRPC call that the server has not seen. See `holds_headers`."""
        if self._call.set_header(name, value, self._run.armed.name):
            self._run.acted("set_header")

    def cancel(self) -> None:
        """Ends the call for both peers. Over HTTP/1.1 that closes the connection."""
        if not self._call.done:
            self._call.cancel(self._run.acted("cancel"))

    def abort(self, status: str, message: str) -> None:
        """Fails the call with a gRPC status name or an HTTP status, and cancels it on the server."""
        if not self._call.done:
            self._call.abort(status, message, self._run.acted("abort"))

    def fail_request(self, status: str, message: str) -> None:
        """Answers a request fault's request with Triton's `error_message`. Outside a stream, aborts."""
        if (request := self._run.request) is not None and not self._call.done:
            unseen = not self._run.late and not request.responses
            self._call.fail_request(request, status, message, self._run.acted("fail_request"), unseen=unseen)

    def half_close(self) -> None:
        """Tells the server that the client has no more to send, and drops what it still sends."""
        if self._call.half_close(self._run.armed.name):
            self._run.acted("half_close")

    def limit_window(self, sender: Peer, size: int) -> Effect:
        """Keeps that peer's flow-control window for this stream at or below `size`."""
        effect = self._attach(sender, "valves", Valve(*self._run.once_it_holds("limit_window"), size))
        self._run.limit_setting(PEERS.index(sender), INITIAL_WINDOW_SIZE, size)
        return effect

    def throttle(self, sender: Peer, rate: float) -> Effect:
        """Takes that peer's bytes only at `rate` a second, so that it feels the backpressure. 0 stalls it."""
        effect = self._attach(
            sender, "throttles", Pacer(*self._run.once_it_holds("throttle"), rate, lambda: piece_size(rate))
        )
        self._run.limit_setting(PEERS.index(sender), INITIAL_WINDOW_SIZE, 0)
        return effect

    def pace(self, sender: Peer, rate: float, piece: int | None = None) -> Effect:
        """Passes that peer's bytes on at `rate` a second, in pieces, so that the other peer has to wait."""
        self._call.flows[PEERS.index(sender)].manage()
        return self._attach(
            sender, "pacers", Pacer(*self._run.once_it_holds("pace"), rate, lambda: piece or piece_size(rate))
        )

    def _attach(self, sender: Peer, slot: str, limit: Any) -> Effect:
        flow = self._call.flows[PEERS.index(sender)]
        setattr(flow, slot, (*getattr(flow, slot), limit))
        flow.mark_dirty()

        def detach() -> None:
            setattr(flow, slot, without(getattr(flow, slot), limit))
            self._run.impeded()
            flow.mark_dirty()

        return Effect(self._run, detach)
