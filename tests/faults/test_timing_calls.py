"""delay, burst, drop_response and slow_writer, as the peers see them."""

import pytest

from tests.support.bench import Bench
from tests.support.http import LAST_CHUNK, events, post, reply
from tests.support.messages import STREAM, request, response, stream_response
from tests.support.peers import Pair

THREE = [stream_response(id="r", data=bytes([number]), final=number == 2) for number in range(3)]


def times(seen):
    return pytest.approx([when for when, size in seen.arrivals if size])


class TestDelay:
    def test_the_request_reaches_the_server_late(self, streaming):
        pair = streaming("delay:time=200ms")
        pair.wait(1)
        assert times(pair.server.streams[1]) == [0.2]

    @pytest.mark.parametrize(
        ("at", "expected"), [("first", [1, 1, 1]), ("between", [0, 1, 2]), ("final", [0, 0, 1])]
    )
    def test_responses_reach_the_client_late_and_in_order(self, streaming, at, expected):
        pair = streaming(f"delay:time=1s,at={at}")
        pair.server.answer(1, *THREE)
        pair.wait(5)
        assert (pair.client.streams[1].messages, pair.client.streams[1].status) == (THREE, "0")
        assert times(pair.client.streams[1]) == expected

    def test_other_requests_on_the_stream_overtake_one_larger_than_the_window(self):
        pair = Pair("delay:time=1s,at=first,model=slow")
        pair.client.call(request("slow", "s"), request(id="r"), path=STREAM)
        pair.sync()
        slow = stream_response("slow", "s", bytes(300_000))
        pair.server.answer(1, slow, *THREE)
        pair.sync()
        assert pair.client.streams[1].messages == THREE
        pair.wait(1)
        assert pair.client.streams[1].messages == [*THREE, slow]

    def test_the_requests_of_a_sequence_keep_their_order(self):
        pair = Pair("delay:time=1s,first=1")
        first, second, other = (request(id=str(n), sequence_id=s) for n, s in enumerate((7, 7, 8)))
        pair.client.call(first, second, other, path=STREAM)
        pair.wait(1)
        assert pair.server.streams[1].messages == [other, first, second]

    def test_jitter_spreads_the_delays_within_its_bounds(self):
        pair = Pair("delay:time=100ms,jitter=50ms")
        for _ in range(20):
            pair.client.call(request())
        pair.wait(1)
        arrivals = {seen.arrivals[0][0] for seen in pair.server.streams.values()}
        assert len(arrivals) == 20
        assert 0.05 <= min(arrivals) < 0.1 < max(arrivals) <= 0.15

    def test_over_http_the_end_of_an_event_stream_stands_in_for_the_final_response(self, event_stream):
        link = event_stream("delay:time=1s,at=final")
        link.from_server(events(1, 2) + LAST_CHUNK)
        assert link.client.read() == events(1, 2)
        link.bench.wait(1)
        assert link.client.read() == LAST_CHUNK


class TestBurst:
    def test_requests_from_several_connections_arrive_at_once(self):
        bench = Bench("burst:count=3,wait=10s")
        pairs = [Pair(bench=bench) for _ in range(3)]
        for pair in pairs:
            bench.wait(1)
            pair.client.call(request())
            pair.sync()
        for pair in pairs:
            pair.sync()
            assert times(pair.server.streams[1]) == [3]

    def test_responses_go_when_the_oldest_has_waited_long_enough(self, streaming):
        pair = streaming("burst:of=responses,count=9,wait=1s")
        for message in THREE:
            pair.server.answer(1, message, end=False)
            pair.wait(0.25)
        pair.wait(1)
        assert times(pair.client.streams[1]) == [1, 1, 1]


class TestDropResponse:
    @pytest.mark.parametrize(
        ("spec", "kept"), [("after=1", [0, 2]), ("which=final", [0, 1]), ("which=all", [])]
    )
    def test_the_client_gets_the_others_and_the_status(self, streaming, spec, kept):
        pair = streaming(f"drop_response:{spec}")
        pair.server.answer(1, *THREE)
        pair.sync()
        assert (pair.client.streams[1].messages, pair.client.streams[1].status) == (
            [THREE[n] for n in kept],
            "0",
        )

    def test_a_unary_client_gets_a_status_without_a_message(self):
        pair = Pair("drop_response")
        pair.client.call(request())
        pair.sync()
        pair.server.answer(1, response())
        pair.sync()
        assert (pair.client.streams[1].data, pair.client.streams[1].status) == (b"", "0")

    def test_an_event_goes_missing(self, event_stream):
        link = event_stream("drop_response:after=1")
        link.from_server(events(1, 2, 3) + LAST_CHUNK)
        assert link.client.read() == events(1, 3) + LAST_CHUNK

    def test_an_http_client_waits(self):
        link = Bench("drop_response").link()
        link.from_client(post())
        link.from_server(reply())
        assert (link.client.read(), link.client.ended) == (b"", None)


class TestSlowWriter:
    def test_the_server_gets_small_pieces_at_the_rate(self):
        pair = Pair("slow_writer:rate=1000,piece=100")
        sent = request(data=bytes(2000))
        pair.client.call(sent)
        pair.wait(5)
        seen = pair.server.streams[1]
        assert (seen.messages, seen.ended, max(size for _, size in seen.arrivals)) == ([sent], True, 100)
        assert seen.arrivals[-1][0] == pytest.approx(2, abs=0.05)

    def test_over_http_the_client_is_pushed_back(self):
        bench = Bench("slow_writer:rate=1000")
        link = bench.link()
        link.from_client(post(body=bytes(5000))[:-1000])
        bench.wait(1)
        assert 950 <= link.server.total.count(0) <= 1050
        assert not link.client.reading
