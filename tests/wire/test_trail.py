"""Parsing small writes after they have been passed on changes nothing that a peer or a fault can see."""

import gzip

import pytest

from tests.support.bench import Bench
from tests.support.http import post, reply
from tests.support.messages import STREAM, framed, request, stream_response
from tests.support.peers import Pair
from triton_chaos.wire.peers import CLIENT


def lazy(*specs):
    bench = Bench(*specs)
    bench.prompt = False
    return bench


def test_the_state_follows_within_a_moment_and_keeps_the_times_of_arrival():
    pair = Pair(bench=lazy())
    pair.wait(1)
    pair.client.call(request())
    pair.sync()
    assert (pair.server.streams[1].messages, pair.link.connection.calls) == ([request()], {})
    pair.wait(0.02)
    assert pair.link.connection.calls[1].started == 1


def test_a_new_fault_finds_a_call_that_had_passed_unread():
    pair = Pair(bench=lazy())
    pair.client.call(request(), path=STREAM, end=False)
    pair.sync()
    pair.bench.add("cancel:after=1")
    pair.server.answer(1, stream_response(), stream_response())
    pair.sync()
    assert (len(pair.client.streams[1].messages), pair.client.streams[1].status) == (1, "1")


@pytest.mark.parametrize("form", ["plain", "compressed", "split"])
def test_a_model_is_selected_however_its_name_is_hidden(form):
    pair = Pair(bench=lazy("cancel:at=request,model=*victim?"))
    pair.client.call(request(), path=STREAM, end=False)
    pair.sync()
    assert pair.bench.runtime.trail.writes
    message = request("a_victim1")
    pieces = {"plain": [message], "compressed": [framed(gzip.compress(message[5:]), True)]}
    for piece in pieces.get(form, [message[:12], message[12:]]):
        pair.client.send(1, piece)
        pair.push(CLIENT)
    pair.sync()
    assert (pair.server.streams[1].messages, pair.server.streams[1].reset) == ([request()], 8)


def test_over_http_a_percent_encoded_model_is_selected():
    link = lazy("delay:model=victim").link()
    link.from_client(post())
    link.from_server(reply())
    assert link.bench.runtime.trail.writes
    link.from_client(post("/v2/models/vi%63tim/infer"))
    assert link.server.total == post()
