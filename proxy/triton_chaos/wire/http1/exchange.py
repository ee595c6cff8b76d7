"""One HTTP/1.1 request and its response, and the ways in which a fault can end them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from triton_chaos.endpoints import ENDPOINTS
from triton_chaos.wire import grpc, limits
from triton_chaos.wire.calls import Call, RelayedRequest
from triton_chaos.wire.flow import Flow
from triton_chaos.wire.http1 import syntax
from triton_chaos.wire.http1.syntax import Body, Head
from triton_chaos.wire.message import MessagePart, QueuedMessage
from triton_chaos.wire.pacing import Pacer
from triton_chaos.wire.peers import CLIENT, SERVER
from triton_chaos.wire.tap import OpenCall

if TYPE_CHECKING:
    from triton_chaos.wire.http1.relay import Http1Relay


@dataclass(slots=True, eq=False)
class HttpFlow(Flow):
    call: Http1Call
    head: Head | None = None
    head_out: bytes = b""
    """The head, once the receiver has it."""
    body_out: Body | None = None
    """Where the receiver stands in the body, once a queue has had a say."""
    rechunked: bool = False
    """Whether the queue holds the bare data of a chunked event stream."""
    ended_in: bool = False
    ended_out: bool = False

    def _peer_lags(self) -> bool:
        return self.sender == CLIENT and not self.ended_in

    @property
    def needs_queue(self) -> bool:
        return bool(self.queue or self.watchers or self.pacers or self.throttles)

    def outgoing_pacers(self) -> tuple[Pacer, ...]:
        """HTTP/1.1 has no windows. A sender is slowed by leaving its socket unread while its bytes wait."""
        return self.pacers + self.throttles

    def settle(self) -> None:
        if self.queue is not None:
            self.queue.pump()

    def can_emit(self) -> bool:
        its_turn = self.sender == CLIENT or self.call.relay.is_first(self.call)
        return its_turn and not self.call.connection.writers[1 - self.sender].congested

    def room(self) -> int:
        return limits.LOOKAHEAD

    def emit(self, piece: MessagePart, cause: str | None, *, last: bool) -> None:
        data, keep = bytes(piece.data), piece.keep
        if self.rechunked and not piece.framing:
            data = syntax.chunk(data)
            keep = len(data)
        if not self.head_out and self.head is not None:
            self.head_out = data
            self.body_out = Body(*self.head.body(self.call.headers.verb))
        elif self.body_out is not None:
            pos = 0
            while pos < len(data) and self.body_out.phase != syntax.DONE:
                pos = max(pos + 1, self.body_out.step(data, pos)[0])
        self.call.connection.writers[1 - self.sender].send(data, cause, keep)

    def end_out(self) -> None:
        self.ended_out = True
        self.call.relay.check_over(self.call)


class Http1Call(Call):
    headers: Head
    flows: tuple[HttpFlow, HttpFlow]
    answered_locally = False

    def __init__(self, relay: Http1Relay, number: int, head: Head) -> None:
        super().__init__(relay.connection, number, head)
        self.relay = relay
        self.server_id = number
        self.flows = (HttpFlow(self, CLIENT), HttpFlow(self, SERVER))

    def describe(self) -> OpenCall:
        described = super().describe()
        described.server_stream = self.server_id if self.flows[CLIENT].head_out else 0
        return described

    def cancel(self, cause: str) -> None:
        if not self.done:
            self._stop(cause)
            self._close_soon(cause)

    def abort(self, status: str, message: str, cause: str) -> None:
        if self.done or self.answered_locally:
            return
        requests, responses = self.flows
        error = (self.endpoint or ENDPOINTS["http_infer"]).error(message)
        http_status = grpc.status_pair(status)[1]
        if not requests.head_out and responses.head is None:
            self._answer_unseen(http_status, error, cause)
            return
        reply = b""
        if not responses.head_out and self.relay.is_first(self):
            reply = syntax.json_reply(http_status, error, close=True)
        elif self._between_events():
            reply = syntax.chunk(b"data: %b\n\n" % error) + syntax.LAST_CHUNK
        self._stop(cause)
        if reply:
            self.connection.soon(lambda: self.connection.writers[CLIENT].send(reply, cause))
        self._close_soon(cause)

    def _between_events(self) -> bool:
        responses = self.flows[SERVER]
        if responses.head is None or not responses.head.is_event_stream or responses.passed:
            return False
        body = responses.body_out or self.relay.readers[SERVER].body
        return body.phase == syntax.CHUNK_SIZE and not (responses.queue and responses.queue.leaving)

    def _answer_unseen(self, status: int, error: bytes, cause: str) -> None:
        """The server knows nothing of it, so the connection lives on; unless the client waits to send a body."""
        requests, responses = self.flows
        close = "continue" in self.headers.get("expect").lower() or not self.headers.keeps_alive
        self.answered_locally = responses.ended_in = requests.ended_out = True
        requests.manage().discard(cause)
        reply = syntax.json_reply(status, error, close=close)
        if self.headers.verb == "HEAD":
            reply = reply.removesuffix(error)
        answer = QueuedMessage(responses)
        answer.cause = cause
        queue = responses.manage()
        queue.insert(answer, [MessagePart(reply, len(reply), framing=True)])
        queue.endings.append((lambda: self._close_soon(cause)) if close else responses.end_out)

    def fail_request(
        self, request: RelayedRequest, status: str, message: str, cause: str, *, unseen: bool
    ) -> None:
        self.abort(status, message, cause)

    def half_close(self, cause: str) -> bool:
        if self.done:
            return False
        self.flows[CLIENT].manage().discard(cause)
        self.connection.soon(lambda: self.connection.writers[SERVER].shut(reset=False, cause=cause))
        return True

    def set_header(self, name: str, value: str, cause: str) -> bool:
        return False

    def _stop(self, cause: str) -> None:
        for flow in self.flows:
            flow.manage().discard(cause)
        self.finish()

    def _close_soon(self, cause: str) -> None:
        self.connection.soon(lambda: self.connection.close(f"{cause} ended call {self.id}", cause=cause))
