"""One row per inference request, as its client saw it."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from triton_chaos.core.masking import Masker, NoMasker
from triton_chaos.endpoints.endpoint import Endpoint, Tensor
from triton_chaos.endpoints.pairing import OpenRequests
from triton_chaos.record.calls import (
    ENDED,
    IN_FLIGHT,
    REQUEST,
    RESUMED,
    STARTED,
    UNRECORDED,
    Step,
    TrackedCall,
    Tracker,
)
from triton_chaos.record.contents import KEPT_BYTES, KEPT_JSON_BYTES, read_request, read_response
from triton_chaos.record.filters import Filter
from triton_chaos.record.messages import Message
from triton_chaos.record.pieces import Piece
from triton_chaos.record.scan import Scan
from triton_chaos.record.traffic import pieces
from triton_chaos.wire.peers import CLIENT, SERVER

__all__ = ["KEPT_BYTES", "Request", "RequestBook", "Tensor", "requests", "selects"]

_REORDERED = 10_000


@dataclass(slots=True, eq=False)
class Request:
    """One inference request. Times are in seconds."""

    t: float
    conn: int
    stream: int
    """On the client's leg. On HTTP/1.1, the call's number."""
    endpoint: str
    """`unary`, `stream` or `http`."""
    method: str
    model: str | None = None
    id: str = ""
    status: str = IN_FLIGHT
    """A gRPC status name, an HTTP status, `ERROR` (inside a stream), `IN_FLIGHT` or `UNRECORDED`."""
    error: str | None = None
    responses: int = 0
    latency: float | None = None
    first_response: float | None = None
    """From its start to the end of its first response."""
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    """Of its first response that has any."""
    parameters: dict[str, Any] = field(default_factory=dict)
    request_bytes: int = 0
    response_bytes: int = 0
    faults: list[str] = field(default_factory=list)
    """Those that acted on its call, its connection or the server while it was in flight."""
    partial: bool = False
    """Part of it lies before the recording's start, or in a gap."""
    reached_server: bool | None = None
    """Whether the proxy sent all of it to the server. None if the recording cannot tell."""
    gaps: Counter[float] = field(default_factory=Counter, repr=False)
    """The times between its responses, to three digits, and how often each came. A lone final flag has none."""

    @property
    def longest_gap(self) -> float | None:
        return max(self.gaps, default=None)

    def as_json(self) -> dict[str, Any]:
        row = {name: getattr(self, name) for name in self.__slots__ if name != "gaps"}
        tensors = {name: [vars(tensor) for tensor in row[name]] for name in ("inputs", "outputs")}
        return row | tensors | {"longest_gap": self.longest_gap}


def requests(
    scan: Scan, wanted: Filter, *, show_secrets: bool = False, observe: Callable[[Step], None] | None = None
) -> Iterator[Request]:
    """In the order of their start, except that one which thousands overtake comes when it ends."""
    masker = NoMasker() if show_secrets else Masker()
    for request in _in_order(scan, observe):
        if selects(wanted, request):
            request.parameters = request.parameters and masker.data(request.parameters)
            request.error = request.error and masker.text(request.error)
            yield request


def selects(wanted: Filter, request: Request) -> bool:
    ended = None if request.latency is None else request.t + request.latency
    if ended is None and request.status != IN_FLIGHT:
        ended = request.t
    return wanted.selects_call(
        request.conn, request.stream, request.endpoint, [request.model], request.faults, request.t, ended
    )


def _in_order(scan: Scan, observe: Callable[[Step], None] | None) -> Iterator[Request]:
    """A request also waits until it has reached the server, which a fault can delay past its end."""
    trackers = Tracker(CLIENT, KEPT_BYTES, KEPT_JSON_BYTES), Tracker(SERVER, KEPT_BYTES)
    book, arrivals = RequestBook(), _Arrivals()
    order: deque[Request] = deque()
    overtaken: set[Request] = set()

    def take(steps: list[Step]) -> Iterator[Request]:
        for step in steps:
            if observe:
                observe(step)
            started, finished = book.feed(step)
            order.extend(started)
            arrivals.expect(started)
            yield from map(arrivals.settle, (each for each in finished if each in overtaken))
            overtaken.difference_update(finished)

    for item in pieces(scan, detail="calls"):
        leg = item.peer if isinstance(item, Piece) else None
        for step in trackers[SERVER].feed(item) if leg != CLIENT else ():
            arrivals.feed(step)
        if leg != SERVER and (steps := trackers[CLIENT].feed(item)):
            yield from take(steps)
            while order and (
                len(order) > _REORDERED or (order[0].reached_server and not book.is_open(order[0]))
            ):
                if book.is_open(request := order.popleft()):
                    overtaken.add(request)
                else:
                    yield arrivals.settle(request)
    yield from take(trackers[CLIENT].finish())
    yield from map(arrivals.settle, order)


class _Arrivals:
    """Sets `reached_server` from the steps of the server's leg."""

    def __init__(self) -> None:
        self._expected: dict[tuple[int, int, str | None, str], dict[Request, None]] = {}
        self._keys: dict[Request, tuple[int, int, str | None, str]] = {}

    def expect(self, started: list[Request]) -> None:
        for each in started:
            name = (each.model, each.id) if each.endpoint == "stream" else (None, "")
            key = self._keys[each] = (each.conn, each.stream, *name)
            self._expected.setdefault(key, {})[each] = None

    def feed(self, step: Step) -> None:
        kind, call, message = step
        if kind == REQUEST and message and message.complete and (endpoint := call.request_headers.endpoint):
            said = read_request(message, call.request_headers) if endpoint.multiplexed else None
            key = (call.conn, call.client_stream, *((said.model, said.id) if said else (None, "")))
            if namesakes := self._expected.get(key):
                # A namesake that was cancelled inside the proxy is passed over, if another is still open.
                open_ones = (each for each in namesakes if each.status == IN_FLIGHT and not each.partial)
                self.settle(next(open_ones, next(iter(namesakes)))).reached_server = True

    def settle(self, request: Request) -> Request:
        if key := self._keys.pop(request, None):
            del self._expected[key][request]
            if not self._expected[key]:
                del self._expected[key]
            request.reached_server = None if request.partial else False
        return request


class RequestBook:
    """Turns the steps of the client's leg into requests."""

    def __init__(self) -> None:
        self._calls: dict[TrackedCall, OpenRequests[Request]] = {}
        self._last_response: dict[Request, float | None] = {}
        """Of each open request."""
        self._untimed: set[Request] = set()
        """Those that are known only by their responses."""
        self._started: list[Request] = []
        self._finished: list[Request] = []

    def is_open(self, request: Request) -> bool:
        return request in self._last_response

    def feed(self, step: Step) -> tuple[list[Request], list[Request]]:
        """The requests that this step starts, and those that it finishes."""
        kind, call, message = step
        self._started, self._finished = [], []
        if not (endpoint := call.request_headers.endpoint):
            return [], []
        if kind == STARTED:
            self._calls[call] = OpenRequests()
            if not endpoint.multiplexed:
                self._start(
                    call, endpoint, call.started, call.request_headers.model, ""
                ).partial = call.partial
        elif kind == RESUMED:
            self._resume(call, endpoint)
        elif kind == ENDED:
            self._end(call, endpoint)
        elif message and kind == REQUEST:
            self._request(call, endpoint, message)
        elif message and message.complete:
            self._response(call, endpoint, message)
        return self._started, self._finished

    def _start(
        self, call: TrackedCall, endpoint: Endpoint, t: float, model: str | None, request_id: str
    ) -> Request:
        method = call.request_headers.method
        request = Request(t, call.conn, call.stream, endpoint.call_type, method, model, request_id)
        self._last_response[request] = None
        self._started.append(request)
        if forgotten := self._calls[call].add(request):
            self._finish(call, forgotten, None, UNRECORDED, None)
        return request

    def _name(self, call: TrackedCall, model: str | None, request_id: str) -> Request | None:
        """Gives the one request of a call what its path did not say."""
        if request := next(iter(self._calls[call]), None):
            self._calls[call].remove(request)
            request.model, request.id = request.model or model, request.id or request_id
            self._calls[call].add(request)
        return request

    def _finish(
        self, call: TrackedCall, request: Request, t: float | None, status: str, error: str | None
    ) -> None:
        self._calls[call].remove(request)
        del self._last_response[request]
        request.status = "ERROR" if request.error and status in ("OK", "200") else status
        request.error = request.error or error
        request.latency = None if t is None or request in self._untimed else max(0.0, t - request.t)
        self._untimed.discard(request)
        request.faults = call.faults_since(request.t if t is None else min(t, request.t))
        request.partial |= status == UNRECORDED
        self._finished.append(request)

    def _request(self, call: TrackedCall, endpoint: Endpoint, message: Message) -> None:
        if message.headless:
            return
        said = read_request(message, call.request_headers)
        request = (
            self._start(call, endpoint, message.t, said.model, said.id)
            if endpoint.multiplexed
            else self._name(call, said.model, said.id)
        )
        if request:
            request.inputs, request.parameters = said.tensors, said.parameters
            request.request_bytes = message.size

    def _response(self, call: TrackedCall, endpoint: Endpoint, message: Message) -> None:
        assert call.response_headers
        said, pending = read_response(message, call.response_headers, call.request_headers), self._calls[call]
        if not endpoint.multiplexed:
            request = next(iter(pending), None)
        else:
            request = pending.find(said.model, said.id, error=bool(said.error))
            if not request and call.partial and not message.headless:
                request = self._start(call, endpoint, message.t, said.model, said.id)
                request.partial = True
                self._untimed.add(request)
        if not request:
            return
        last, self._last_response[request] = self._last_response[request], message.ended
        request.outputs = request.outputs or said.tensors
        request.error = request.error or said.error
        request.response_bytes += message.size
        only_ends = said.final and not (said.tensors or said.error)
        is_marker = only_ends and not endpoint.multiplexed
        # A checkpoint's count includes a response that is under way.
        if not (call.response_headers.failed or is_marker or (message.headless and request.responses)):
            request.responses += 1
            if request.responses == 1 and not request.partial:
                request.first_response = message.ended - request.t
            if last is not None and not only_ends:
                request.gaps[float(f"{message.ended - last:.3g}")] += 1
        if said.final:
            status = "OK" if endpoint.multiplexed else str(call.response_headers.status)
            self._finish(call, request, message.ended, status, None)

    def _end(self, call: TrackedCall, endpoint: Endpoint) -> None:
        for request in list(self._calls[call]):
            # A final flag need not reach the wire. The last response is then the best sign of the end.
            last = self._last_response[request] if endpoint.multiplexed and call.status == "OK" else None
            self._finish(call, request, call.ended if last is None else last, call.status, call.error)
        del self._calls[call]

    def _resume(self, call: TrackedCall, endpoint: Endpoint) -> None:
        """Makes the unfinished requests agree with the checkpoint's."""
        unlisted = OpenRequests[Request]()
        for known in self._calls[call]:
            known.partial, self._last_response[known] = True, None
            unlisted.add(known)
        for each in call.open_requests:
            if not endpoint.multiplexed:
                request = self._name(call, each.model, each.id)
            elif (request := unlisted.find(each.model, each.id)) and request.id == each.id:
                unlisted.remove(request)
            else:
                request = self._start(call, endpoint, each.started, each.model, each.id)
            if request:
                request.responses, request.partial = each.responses, True
        for request in unlisted if endpoint.multiplexed else ():
            if self.is_open(request):
                self._finish(call, request, None, UNRECORDED, None)
