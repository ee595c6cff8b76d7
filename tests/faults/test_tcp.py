"""The TCP faults, as the sockets see them."""

import pytest

from tests.support.bench import Bench
from tests.support.http import post, reply
from tests.support.messages import request
from tests.support.peers import Pair
from triton_chaos.wire.peers import CLIENT, SERVER

ANSWER = reply(bytes(range(250)) * 40)


def answered(*specs):
    link = Bench(*specs).link()
    link.from_client(post())
    link.from_server(ANSWER)
    return link


def test_latencies_add_up_and_delay_the_close_too():
    link = answered("latency:time=100ms", "latency:time=50ms")
    link.connection.input_ended(SERVER, reset=False)
    link.bench.wait(1)
    assert link.server.writes == [(0, len(post()))]
    assert (link.client.writes, link.client.ended_at) == (
        [(pytest.approx(0.15), len(ANSWER))],
        pytest.approx(0.15),
    )


def test_bandwidth_paces_the_bytes():
    link = answered("bandwidth:rate=1000")
    link.bench.wait(5)
    assert len(link.client.total) == pytest.approx(5000, abs=60)
    link.bench.wait(6)
    assert link.client.total == ANSWER


def test_bandwidth_pushes_back_on_the_sender():
    link = Bench("bandwidth:rate=1000").link()
    link.from_client(post())
    link.from_server(reply(bytes(500_000))[:200_000])
    assert not link.server.reading


def test_slice_writes_pieces_of_varying_size_with_gaps():
    link = answered("slice:size=10,variation=3,gap=1ms")
    link.bench.wait(5)
    when, sizes = zip(*link.client.writes, strict=True)
    assert link.client.total == ANSWER
    assert set(sizes[:-1]) == set(range(7, 14))
    assert when[-1] == pytest.approx((len(when) - 1) / 1000)


@pytest.mark.parametrize(("spec", "size", "end"), [("size=77", 77, "fin"), ("size=0,reset=true", 0, "rst")])
def test_truncate_delivers_exactly_that_many_bytes(spec, size, end):
    link = answered(f"truncate:{spec}")
    assert (link.client.total, link.client.ended, link.server.ended) == (ANSWER[:size], end, end)


def test_slow_close_tells_the_server_late():
    link = answered("slow_close:time=2s")
    link.connection.input_ended(CLIENT, reset=False)
    link.bench.wait(3)
    assert link.server.ended_at == 2


def test_a_blackhole_passes_nothing_and_loses_nothing():
    pair = Pair()
    fault = pair.bench.add("blackhole")
    pair.client.call(request())
    pair.wait(100)
    assert not pair.server.streams
    pair.bench.remove(fault)
    pair.sync()
    assert pair.server.streams[1].messages == [request()]


def test_a_blackhole_with_a_timeout_closes_without_delivering():
    link = Bench("blackhole:timeout=3s").link()
    link.from_client(post())
    link.bench.wait(4)
    assert (link.server.total, link.server.ended_at, link.client.ended_at) == (b"", 3, 3)


@pytest.mark.parametrize("mode", ["fin", "rst"])
def test_disconnect_closes_both_legs(mode):
    link = answered(f"disconnect:delay=1s,mode={mode}")
    link.bench.wait(2)
    assert [(port.ended, port.ended_at) for port in link.ports] == [(mode, 1)] * 2


def test_refuse_resets_without_dialling_until_it_ends():
    bench = Bench("refuse:for=1s")
    refused = bench.link()
    bench.wait(1)
    served = bench.link()
    served.from_client(post())
    assert (refused.client.ended, refused.dialled, served.server.total) == ("rst", False, post())
