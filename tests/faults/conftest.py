import pytest

from tests.support.bench import Bench
from tests.support.http import EVENTS_HEAD, generate_stream
from tests.support.messages import STREAM, request
from tests.support.peers import Pair


@pytest.fixture
def streaming():
    """Makes a pair under these faults with one open streaming call, on stream 1, that has the request `r`."""

    def make(*specs):
        pair = Pair(*specs)
        pair.client.call(request(id="r"), path=STREAM, end=False)
        pair.sync()
        return pair

    return make


@pytest.fixture
def event_stream():
    """Makes an HTTP link under these faults whose client has the head of an event stream."""

    def make(*specs):
        link = Bench(*specs).link()
        link.from_client(generate_stream())
        link.from_server(EVENTS_HEAD)
        assert link.client.read() == EVENTS_HEAD
        return link

    return make
