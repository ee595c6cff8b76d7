"""Transcripts of the HTTP/1.1 relay."""

import random

import pytest

from tests.support.bench import Bench
from tests.support.http import EVENTS_HEAD, LAST_CHUNK, chunk, event, events, generate_stream, post, reply
from tests.support.taps import StreamTap
from triton_chaos.wire import limits
from triton_chaos.wire.http2 import frames
from triton_chaos.wire.peers import CLIENT, SERVER
from triton_chaos.wire.tap import RECEIVED, SENT

CHUNKED_POST = b"POST /v2/models/b/versions/2/infer HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
EXCHANGES = [
    (post(body=b"x" * 5000), reply(b"y" * 3000)),
    (CHUNKED_POST + b"3;ext=1\r\nabc\r\n0\r\nTrailer: 1\r\n\r\n", reply(status=400)),
    (post(headers=b"Expect: 100-continue\r\n"), b"HTTP/1.1 100 Continue\r\n\r\n" + reply()),
    (b"HEAD /v2/health/live HTTP/1.1\r\n\r\n", b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n"),
    (b"GET /v2 HTTP/1.1\r\n\r\n", b"HTTP/1.1 204 No Content\r\n\r\n"),
    (generate_stream(), EVENTS_HEAD + events(1, 2, 3) + LAST_CHUNK),
]
HARMLESS = [
    "delay:time=1ms",
    "delay:time=1ms,at=final",
    "slow_reader:rate=1MB",
    "slow_writer:rate=1MB",
    "latency",
]


def dechunk(data):
    out = b""
    while size := int(data[: data.index(b"\r\n")], 16):
        data = data.split(b"\r\n", 1)[1]
        out, data = out + data[:size], data[size + 2 :]
    assert data == LAST_CHUNK
    return out


def trickle(bench, send, data, choose):
    while data:
        size = choose.choice([1, 3, 40, 2000])
        send(data[:size])
        data = data[size:]
        if choose.random() < 0.1:
            bench.wait(0.001)
    bench.wait(1)


@pytest.mark.parametrize("seed", range(20))
def test_exchanges_on_one_connection_arrive_whole_however_they_are_split(seed):
    choose, tap = random.Random(seed), StreamTap()
    specs = choose.sample(HARMLESS, 2) if seed % 2 else []
    bench = Bench(*specs, tap=tap)
    link = bench.link()
    for asked, answer in EXCHANGES:
        trickle(bench, link.from_client, asked, choose)
        assert link.server.read() == asked
        trickle(bench, link.from_server, answer, choose)
        got = link.client.read()
        if specs and answer.startswith(EVENTS_HEAD):
            assert dechunk(got.removeprefix(EVENTS_HEAD)) == event(1) + event(2) + event(3)
        else:
            assert got == answer
        assert not link.connection.calls
    tallies = bench.runtime.tallies
    assert (tallies["http", "tokens"].responses, tallies["http", "b"].errors) == (3, 1)
    assert tap.streams[CLIENT, SENT] == link.client.total
    assert tap.streams[CLIENT, RECEIVED] == link.server.total
    assert bench.runtime.budget.used == 0


def test_an_event_is_passed_on_before_it_is_whole():
    link = Bench("cancel:after=5").link()
    link.from_client(generate_stream())
    link.from_server(EVENTS_HEAD + chunk(b"data: {"))
    assert link.client.read() == EVENTS_HEAD + chunk(b"data: {")


def test_a_pipeline_keeps_its_order_when_one_request_is_delayed_and_one_is_aborted():
    bench = Bench("delay:time=1s,first=1", "abort:model=bad")
    link = bench.link()
    first, last = post(body=b"1"), post(body=b"3")
    link.from_client(first + post("/v2/models/bad/infer") + last)
    assert link.server.read() == b""
    bench.wait(1)
    assert (link.server.read(), link.client.read()) == (first + last, b"")
    link.from_server(reply(b"one") + reply(b"three"))
    answers = link.client.read().split(b"HTTP/1.1 ")[1:]
    assert [answer[:3] for answer in answers] == [b"200", b"503", b"200"]
    assert answers[2].endswith(b"three")


def test_a_fault_added_inside_a_chunk_takes_over_at_the_next():
    bench = Bench()
    link = bench.link()
    link.from_client(generate_stream())
    link.from_server(EVENTS_HEAD + events(1)[:8])
    bench.add("cancel:after=1")
    link.from_server(events(1)[8:] + events(2, 3))
    assert (link.client.read(), link.client.ended) == (EVENTS_HEAD + events(1, 2), "fin")


def test_a_response_that_ends_with_the_connection_is_whole():
    link = Bench("delay:time=1s,at=first").link()
    link.from_client(post())
    link.from_server(b"HTTP/1.0 200 OK\r\n\r\nall of it")
    link.connection.input_ended(SERVER, reset=False)
    link.bench.wait(1)
    assert (link.client.read(), link.client.ended) == (b"HTTP/1.0 200 OK\r\n\r\nall of it", "fin")


def test_after_an_upgrade_all_bytes_pass():
    link = Bench().link()
    link.from_client(b"GET /ws HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
    link.from_server(b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
    link.server.read(), link.client.read()
    link.from_client(b"\x81\x00")
    link.from_server(b"\x82\x00")
    assert (link.server.read(), link.client.read()) == (b"\x81\x00", b"\x82\x00")


def test_a_grpc_port_earns_a_502_that_names_the_option():
    link = Bench().link()
    link.from_client(post())
    link.from_server(frames.settings([(4, 1 << 22)]))
    answer = link.client.read()
    assert answer.startswith(b"HTTP/1.1 502 ")
    assert b"--http-upstream" in answer


@pytest.mark.parametrize(
    "bad",
    [
        b"\x00\x01garbage",
        b"POST / HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n",
        CHUNKED_POST + b"zz\r\n",
        b"GET / HTTP/1.1\r\nX: " + b"y" * limits.HEADER_BYTES,
    ],
    ids=["garbage", "two lengths", "chunk size", "long head"],
)
def test_a_malformed_request_earns_a_400(bad):
    link = Bench().link()
    link.from_client(bad)
    assert (link.client.read()[:13], link.client.ended) == (b"HTTP/1.1 400 ", "fin")
