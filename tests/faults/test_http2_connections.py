"""ping_storm, ping_ack_delay, settings_churn, max_streams and goaway, as the peers see them."""

import h2.events
import pytest
from h2.settings import SettingCodes

from tests.support.bench import Bench
from tests.support.http import post, reply
from tests.support.messages import request, response
from tests.support.peers import Pair
from triton_chaos.wire.http2 import frames
from triton_chaos.wire.peers import CLIENT, SERVER


@pytest.mark.parametrize("to", [CLIENT, SERVER])
def test_a_ping_storm_reaches_one_peer_at_its_rate_and_the_other_sees_nothing(to):
    pair = Pair(f"ping_storm:rate=100,to={['client', 'server'][to]}")
    pair.wait(1.005)
    assert len(pair.peers[to].saw(h2.events.PingReceived)) == 100
    assert not pair.peers[1 - to].saw(h2.events.PingReceived | h2.events.PingAckReceived)


def test_a_ping_storm_stops_for_a_peer_that_does_not_answer():
    pair = Pair("ping_storm:rate=5000")
    pair.bench.wait(1)
    assert len(pair.link.server.read()) == 1024 * 17


@pytest.mark.parametrize(
    ("spec", "acks"), [("time=1s", [0, 1]), ("drop=true", [0, 0]), ("to=client", [1, 1])]
)
def test_the_server_waits_for_its_ping_ack(spec, acks):
    pair = Pair(f"ping_ack_delay:{spec}")
    pair.server.h2.ping(b"12345678")
    for expected in acks:
        pair.wait(0.6)
        assert len(pair.server.saw(h2.events.PingAckReceived)) == expected


def test_settings_churn_reaches_the_server_alone():
    pair = Pair("settings_churn:rate=100,setting=window")
    acks = len(pair.client.saw(h2.events.SettingsAcknowledged))
    pair.wait(1.005)
    windows = pair.server.settings_seen(SettingCodes.INITIAL_WINDOW_SIZE)[1:]
    assert (len(windows), set(windows)) == (100, {0, 1, 1024, 65535})
    assert len(pair.client.saw(h2.events.SettingsAcknowledged)) == acks


def test_max_streams_lowers_the_limit_until_it_is_removed():
    pair = Pair("max_streams:count=2")
    pair.bench.remove(pair.bench.faults[0])
    pair.sync()
    assert pair.client.settings_seen(SettingCodes.MAX_CONCURRENT_STREAMS) == [2, 100]


class TestGoaway:
    def test_a_graceful_one_takes_two_steps_and_lets_the_open_call_finish(self):
        pair = Pair("goaway:delay=1s,debug=bye")
        pair.client.call(request())
        pair.sync()
        pair.bench.wait(1)
        notice = frames.goaway(2**31 - 1, 0, b"bye")
        assert pair.link.client.read(len(notice)) == notice
        pair.link.from_client(frames.frame(frames.PING, frames.ACK, 0, pair.link.client.read()[9:]))
        assert (pair.link.client.read(), pair.link.client.ended) == (frames.goaway(1, 0, b"bye"), None)
        pair.server.answer(1, response())
        pair.push(SERVER)
        assert response() in pair.link.client.read()
        assert pair.link.client.ended == "fin"

    def test_an_abrupt_one_closes_at_once(self):
        pair = Pair("goaway:delay=1s,to=server,mode=abrupt,code=internal_error")
        pair.client.call(request())
        pair.wait(1)
        [goaway] = pair.server.saw(h2.events.ConnectionTerminated)
        assert (goaway.error_code, pair.link.server.ended, pair.link.client.ended) == (2, "fin", "fin")


def test_over_http_they_change_nothing_and_the_summary_says_so():
    bench = Bench("ping_storm", "goaway:delay=0", "flow_pressure", "deadline")
    link = bench.link()
    link.from_client(post())
    bench.wait(2)
    link.from_server(reply())
    assert (link.server.total, link.client.total) == (post(), reply())
    assert all("no meaning over HTTP" in status.notes[0] for status in bench.injector.statuses())
