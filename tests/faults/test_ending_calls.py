"""cancel, abort, deadline and half_close, as the peers see them."""

import pytest

from tests.support.bench import Bench
from tests.support.http import LAST_CHUNK, chunk, event, events, post, reply
from tests.support.messages import (
    LIVE,
    STREAM,
    framed,
    parse_stream_response,
    request,
    response,
    stream_response,
)
from tests.support.peers import Pair

CANCEL = 8
FIVE = [stream_response(id="r", data=bytes([number]) * 100, final=number == 4) for number in range(5)]


class TestCancel:
    @pytest.mark.parametrize(
        ("spec", "count"), [("after=0", 0), ("after=2", 2), ("after=5", 5), ("at=final", 4)]
    )
    def test_the_client_gets_exactly_the_responses_then_a_status_and_the_server_a_reset(
        self, streaming, spec, count
    ):
        pair = streaming(f"cancel:{spec}")
        pair.server.answer(1, b"".join(FIVE))
        pair.sync()
        assert (bytes(pair.client.streams[1].data), pair.client.streams[1].status) == (
            b"".join(FIVE[:count]),
            "1",
        )
        assert pair.server.streams[1].reset == CANCEL

    def test_the_delay_counts_from_the_end_of_the_request(self):
        pair = Pair("cancel:delay=200us")
        pair.client.open()
        pair.wait(1)
        pair.client.send(1, request(), end=True)
        pair.wait(1)
        seen = pair.server.streams[1]
        assert (seen.messages, seen.ended, seen.reset_at) == ([request()], True, pytest.approx(1.0002))
        assert pair.client.streams[1].status == "1"

    def test_in_mid_response_the_client_gets_half_and_a_reset(self, streaming):
        pair = streaming("cancel:at=middle,after=1")
        pair.server.answer(1, *FIVE)
        pair.sync()
        seen = pair.client.streams[1]
        assert (bytes(seen.data), seen.reset) == (FIVE[0] + FIVE[1][: len(FIVE[1]) // 2], CANCEL)

    def test_in_mid_request_the_server_gets_half_and_a_reset(self, streaming):
        seen = streaming("cancel:at=request").server.streams[1]
        assert (len(seen.data), seen.reset) == (len(request(id="r")) // 2, CANCEL)

    def test_it_reaches_a_stream_that_was_already_open(self, streaming):
        pair = streaming()
        pair.bench.add("cancel:delay=1s")
        pair.wait(1)
        assert pair.server.streams[1].reset == CANCEL

    def test_a_shared_stream_is_selected_by_any_of_its_models(self, streaming):
        pair = streaming("cancel:delay=0,model=llama*")
        pair.wait(1)
        assert pair.server.streams[1].reset is None
        pair.client.send(1, request("llama3"))
        pair.wait(1)
        assert pair.server.streams[1].reset == CANCEL

    def test_over_http_it_closes_after_exactly_one_event(self, event_stream):
        link = event_stream("cancel:after=1")
        link.from_server(chunk(event(1) + event(2)))
        assert (link.client.read(), link.client.ended, link.server.ended) == (events(1), "fin", "fin")


class TestAbort:
    def test_the_server_never_sees_the_call_and_later_ones_recover(self):
        pair = Pair("abort:status=resource_exhausted,message=full é,first=3,model=echo")
        streams = [pair.client.call(request(), headers=[("x-n", str(number))]) for number in range(4)]
        pair.sync()
        assert [pair.client.streams[each].status for each in streams] == ["8", "8", "8", None]
        assert pair.client.streams[1].headers["grpc-message"] == "full %C3%A9"
        assert [seen.headers["x-n"] for seen in pair.server.streams.values()] == ["3"]

    def test_health_checks_pass_unless_they_are_asked_for(self):
        for spec, status in [("abort", None), ("abort:method=ServerLive", "14")]:
            pair = Pair(spec)
            pair.client.call(framed(b""), path=LIVE)
            pair.sync()
            assert pair.client.streams[1].status == status

    def test_after_some_responses(self, streaming):
        pair = streaming("abort:after=2,status=500")
        pair.server.answer(1, *FIVE)
        pair.sync()
        assert (pair.client.streams[1].messages, pair.client.streams[1].status) == (FIVE[:2], "13")

    def test_in_stream_it_fails_one_request_and_the_others_go_on(self):
        pair = Pair("abort:in_stream=true,model=bad,message=boom")
        pair.client.call(request("bad", "b"), request(id="r"), path=STREAM)
        pair.sync()
        assert pair.server.streams[1].messages == [request(id="r")]
        pair.server.answer(1, *FIVE)
        pair.sync()
        error, *rest = pair.client.streams[1].messages
        parsed = parse_stream_response(error)
        assert (parsed.error_message, parsed.infer_response.id) == ("boom", "b")
        assert (rest, pair.client.streams[1].status) == (FIVE, "0")

    def test_in_stream_after_some_responses_it_drops_the_rest(self, streaming):
        pair = streaming("abort:in_stream=true,after=2")
        pair.server.answer(1, b"".join(FIVE))
        pair.sync()
        *first, error = pair.client.streams[1].messages
        assert (first, pair.client.streams[1].status) == (FIVE[:2], "0")
        assert parse_stream_response(error).error_message

    def test_over_http_the_connection_lives_on(self):
        link = Bench("abort:status=429,first=1").link()
        link.from_client(post(body=b"first"))
        assert link.client.read().startswith(b"HTTP/1.1 429 Too Many Requests\r\n")
        link.from_client(post())
        link.from_server(reply())
        assert (link.server.read(), link.client.read()) == (post(), reply())

    def test_a_client_that_waits_to_continue_is_closed(self):
        link = Bench("abort").link()
        link.from_client(post(headers=b"Expect: 100-continue\r\n")[:-2])
        assert (link.client.read()[:12], link.client.ended, link.server.read()) == (
            b"HTTP/1.1 503",
            "fin",
            b"",
        )

    def test_an_event_stream_ends_with_an_error_event(self, event_stream):
        link = event_stream("abort:after=1,message=boom")
        link.from_server(events(1, 2))
        assert link.client.read() == events(1) + chunk(b'data: {"error": "boom"}\n\n') + LAST_CHUNK


@pytest.mark.parametrize("selector", ["", ",model=echo"])
@pytest.mark.parametrize(("own", "seen"), [(None, "5000000n"), ("1S", "5000000n"), ("2m", "2m")])
def test_deadline_only_ever_shortens_the_timeout(selector, own, seen):
    pair = Pair("deadline:time=5ms" + selector)
    pair.client.call(request(), headers=[("grpc-timeout", own)] if own else [])
    pair.sync()
    assert pair.server.streams[1].headers["grpc-timeout"] == seen


class TestHalfClose:
    def test_the_server_sees_the_end_early_and_its_responses_still_flow(self, streaming):
        pair = streaming("half_close:after=1")
        pair.client.send(1, request(id="lost"))
        pair.server.answer(1, response())
        pair.sync()
        assert (pair.server.streams[1].messages, pair.server.streams[1].ended) == ([request(id="r")], True)
        assert pair.client.streams[1].messages == [response()]

    def test_over_http_it_is_a_fin(self):
        link = Bench("half_close").link()
        link.from_client(post())
        link.from_server(reply())
        assert (link.server.read(), link.server.ended, link.client.read()) == (post(), "fin", reply())
