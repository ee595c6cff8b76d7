"""An HTTP/2 stream on both legs, and the ways in which a fault can end it."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

from triton_chaos.wire import grpc
from triton_chaos.wire.calls import Call, RelayedRequest
from triton_chaos.wire.headers import Headers
from triton_chaos.wire.http2 import frames
from triton_chaos.wire.http2.flow import RESPONSE_HEADERS, Block, StreamFlow
from triton_chaos.wire.message import MessagePart, QueuedMessage
from triton_chaos.wire.peers import CLIENT, SERVER

if TYPE_CHECKING:
    from triton_chaos.wire.http2.relay import Http2Relay


@lru_cache(maxsize=32)
def _trailers(status: str, message: str, *, alone: bool) -> Headers:
    """The same object each time, so that it is encoded only once."""
    opening = RESPONSE_HEADERS.fields if alone else ()
    return Headers([*opening, *grpc.trailers(grpc.status_pair(status)[0], message)])


class Stream(Call):
    """`id` is 0 for a stream that the proxy opened, and `server_id` is 0 until the server has seen it."""

    flows: tuple[StreamFlow, StreamFlow]
    server_id = 0
    held_block: Block | None = None
    """The request headers, while they wait."""
    edited_by: str | None = None
    reset_by_server = False
    answers_locally = False
    forgotten = False
    """Whether it is closed on both legs, so that late frames for it belong to no stream."""
    when_over: Callable[[], object] | None = None

    def __init__(self, relay: Http2Relay, stream_id: int, headers: Headers) -> None:
        super().__init__(relay.connection, stream_id, headers)
        self.relay = relay
        self.flows = (
            StreamFlow(self, CLIENT, ledger=relay.ledgers[CLIENT], id_in=stream_id),
            StreamFlow(self, SERVER, ledger=relay.ledgers[SERVER], id_out=stream_id),
        )

    def check_closed(self) -> None:
        requests, responses = self.flows
        if responses.ended_out:
            closed = requests.ended_in and requests.ended_out and responses.ended_in
            (self.forget if closed else self.finish)()

    def forget(self) -> None:
        if self.forgotten:
            return
        self.forgotten = True
        for flow in self.flows:
            if flow.queue is not None:
                flow.queue.discard(flow.queue.discarding or "")
                flow.ledger.managed.pop(flow, None)
                flow.ledger.waiting.pop(flow, None)
            elif self.relay.diverged:
                flow.cancel_timer()
        self.relay.forget(self)
        self.finish()
        if self.when_over is not None:
            self.when_over()

    def receive_reset(self, sender: int, code: int) -> bool:
        """Returns whether the frame may pass as it is. If not, it is sent on when it is due."""
        responses = self.flows[SERVER]
        if sender == SERVER:
            self.reset_by_server = True
            if not responses.ended_in:
                self.server_finished(failed=True, gave_up=True)
        waits = sender == SERVER and self.id and responses.queue is not None and not responses.queue.empty
        if waits:
            responses.ended_in = True
            responses.flush_head()
            self.flows[CLIENT].manage().discard("")
            responses.manage().endings.append(lambda: self._pass_reset(SERVER, code))
        elif not self.relay.diverged or (self.id == self.server_id and self._is_open_for(1 - sender)):
            self.forget()
            return True
        else:
            self._pass_reset(sender, code)
            self._stop("")
        return False

    def _pass_reset(self, sender: int, code: int) -> None:
        if self._is_open_for(1 - sender):
            self.connection.writers[1 - sender].control(frames.reset(self.flows[sender].id_out, code), None)
        self.forget()

    def _is_open_for(self, peer: int) -> bool:
        sending, receiving = self.flows[peer], self.flows[1 - peer]
        known = bool(sending.id_in) and not (peer == SERVER and self.reset_by_server)
        return known and not (sending.ended_in and receiving.ended_out)

    def _stop(self, cause: str) -> None:
        """Nothing more of it passes, not even the frame being parsed."""
        self.forget()
        for flow in self.flows:
            if flow.queue is not None or not flow.ended_in:
                (flow.queue or flow.manage()).discard(cause)

    def cancel(self, cause: str) -> None:
        self.abort("CANCELLED", "Cancelled by triton-chaos-proxy", cause)

    def abort(self, status: str, message: str, cause: str) -> None:
        """Between messages the client gets trailers: on a bare reset, grpcio may drop responses it already has."""
        if self.done:
            return
        responses = self.flows[SERVER]
        frame = self.relay.readers[SERVER].frame
        torn = responses.inside_message or (frame is not None and frame.flow is responses and frame.passes)
        self.tear_down(cause, frames.CANCEL, None if torn else (status, message))

    def tear_down(self, cause: str, code: int, ending: tuple[str, str] | None = None) -> None:
        """Cancels it on the server. The client gets that status and message, or else a reset with `code`."""

        def tell_server() -> None:
            if self._is_open_for(SERVER):
                self.connection.writers[SERVER].control(frames.reset(self.server_id, frames.CANCEL), cause)

        def tell_client() -> None:
            responses = self.flows[SERVER]
            if ending is not None:
                trailers = _trailers(*ending, alone=not responses.opened_out)
                responses.opened_out = False
                responses.emit_block(Block(trailers, True, cause=cause))
            if self._is_open_for(CLIENT):
                reset = frames.reset(self.id, code if ending is None else frames.NO_ERROR)
                self.connection.writers[CLIENT].control(reset, cause)

        self.connection.urgently(tell_server)
        self.relay.diverge(cause)
        self.connection.soon(tell_client)
        self._stop(cause)

    def fail_request(
        self, request: RelayedRequest, status: str, message: str, cause: str, *, unseen: bool
    ) -> None:
        if not (self.endpoint and self.multiplexed) or self.headers.get("triton_grpc_error") == "true":
            self.abort(status, message, cause)
            return
        responses = self.flows[SERVER]
        if self.done or responses.ended_out:
            return
        data = grpc.framed(self.endpoint.error(message, request.model, request.id))
        error = QueuedMessage(responses, request, len(data))
        error.cause = cause
        self.answers_locally = True
        if unseen:
            error.final = True
            self.close_request(request)
        self.relay.diverge(cause)
        responses.manage().insert(error, [MessagePart(data, len(data))])

    def half_close(self, cause: str) -> bool:
        requests = self.flows[CLIENT]
        if self.done or requests.ended_out:
            return False
        queue = requests.manage()
        openings = list(queue.openings)
        queue.discard(cause)
        queue.openings.extend(openings)
        requests.passed = False
        self.relay.diverge(cause)
        requests.queue_end(cause)
        return True

    def set_header(self, name: str, value: str, cause: str) -> bool:
        if self.done or (self.server_id and not self._reopen(cause)):
            return False
        self.headers = self.headers.replace(name, value)
        self.edited_by = cause
        self.flows[CLIENT].manage()
        if self.held_block is not None:
            self.held_block.headers, self.held_block.raw, self.held_block.cause = self.headers, None, cause
        return True

    def _reopen(self, cause: str) -> bool:
        """If the server has had nothing but the headers, resets its stream and queues them for a new one."""
        requests, responses = self.flows
        if self.request_count > 1 or requests.passed or responses.ended_in or not self.undecided:
            return False
        self.relay.diverge(cause)
        self.connection.writers[SERVER].control(frames.reset(self.server_id, frames.CANCEL), cause)
        del self.relay.readers[SERVER].streams[self.server_id]
        self.server_id = requests.id_out = responses.id_in = 0
        requests.opened_out = responses.opened_in = False
        # The new stream starts with the initial window each way, and the client's leg keeps what it has.
        requests.owed -= requests.credit
        requests.credit, responses.owed = 0, responses.credit
        self.held_block = block = Block(self.headers, False)
        requests.manage().openings.append(lambda: requests.emit_opening(block))
        return True
