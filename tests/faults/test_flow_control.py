"""flow_pressure, slow_reader and bdp_storm, as the peers see them."""

import h2.events
import pytest
from h2.settings import SettingCodes

from tests.support.http import events
from tests.support.messages import LIVE, STREAM, request, response, stream_response
from tests.support.peers import Pair

BIG = stream_response(id="r", data=bytes(range(256)) * 400)


def largest(seen):
    return max(size for _, size in seen.arrivals)


class TestFlowPressure:
    @pytest.mark.parametrize(("window", "repeats"), [(1, 1), (1024, 8)])
    def test_neither_peer_can_send_more_than_the_window(self, window, repeats):
        pair = Pair(f"flow_pressure:window={window}")
        asked, answer = request(data=bytes(range(256)) * repeats), response(data=bytes(range(256)) * repeats)
        pair.client.call(asked)
        pair.sync()
        pair.server.answer(1, answer)
        pair.sync()
        for peer, expected in [(pair.server, asked), (pair.client, answer)]:
            assert peer.settings_seen(SettingCodes.INITIAL_WINDOW_SIZE)[-1] == window
            assert (peer.streams[1].messages, largest(peer.streams[1])) == ([expected], window)

    def test_another_models_stream_keeps_a_wide_window(self):
        pair = Pair("flow_pressure:window=8,model=victim,to=client")
        victim, other = pair.client.call(request("victim")), pair.client.call(request())
        pair.sync()
        assert pair.server.h2.local_flow_control_window(victim) == 8
        assert pair.server.h2.local_flow_control_window(other) == 65535

    def test_the_window_swings_through_zero(self, streaming):
        pair = streaming("flow_pressure:window=0,high=4KiB,period=2s,to=client")
        windows = []
        for _ in range(4):
            windows.append(pair.server.h2.local_flow_control_window(1))
            pair.wait(1)
        assert windows == [0, 4096, 0, 4096]

    def test_the_connection_window_is_kept_small_once_it_is_used_up(self, streaming):
        pair = streaming("flow_pressure:scope=connection,window=100,to=client")
        pair.server.answer(1, BIG)
        pair.sync()
        assert pair.client.streams[1].messages == [BIG]
        assert pair.server.h2.outbound_flow_control_window == 100

    def test_removal_restores_the_window(self, streaming):
        pair = streaming("flow_pressure:window=1")
        pair.bench.remove(pair.bench.faults[0])
        pair.sync()
        assert [peer.h2.remote_settings.initial_window_size for peer in pair.peers] == [65535, 65535]


class TestSlowReader:
    def test_the_bytes_wait_in_the_server_and_leave_at_the_rate(self, streaming):
        pair = streaming("slow_reader:rate=10KB/s")
        pair.server.answer(1, BIG)
        pair.wait(5)
        assert len(BIG) - pair.server.queued(1) == pytest.approx(50_000, abs=1100)
        assert len(pair.client.streams[1].data) == len(BIG) - pair.server.queued(1)
        pair.wait(6)
        assert pair.client.streams[1].messages == [BIG]

    def test_a_stall_gives_the_server_no_credit_while_other_calls_go_on(self):
        pair = Pair("slow_reader:stall=2s,model=victim")
        stalled = pair.client.open(STREAM)
        other = pair.client.call(request(id="r"), path=STREAM)
        pair.sync()
        pair.client.send(stalled, request("victim"))
        pair.sync()
        for stream in (stalled, other):
            pair.server.answer(stream, BIG)
        pair.wait(1.9)
        assert (pair.server.queued(stalled), pair.client.streams[other].messages) == (len(BIG), [BIG])
        pair.wait(0.1)
        assert pair.client.streams[stalled].messages == [BIG]

    def test_over_http_the_servers_socket_is_left_unread_until_removal(self, event_stream):
        link = event_stream()
        fault = link.bench.add("slow_reader:stall=forever")
        link.from_server(events(1))
        link.bench.wait(100)
        assert (link.client.read(), link.server.reading) == (b"", False)
        link.bench.remove(fault)
        assert (link.client.read(), link.server.reading) == (events(1), True)


def test_bdp_storm_holds_each_ack_behind_twice_the_ballast_and_the_client_sees_none_of_it():
    pair = Pair("bdp_storm:connections=0,hold=1s")
    sizes = []
    for acks in range(3):
        pair.server.h2.ping(b"bdp ping")
        pair.sync()
        ballast = max(pair.server.streams)
        assert pair.server.streams[ballast].headers[":path"] == LIVE
        sizes.append(len(pair.server.streams[ballast].data) // 1024)
        pair.server.answer(ballast)
        pair.wait(0.99)
        assert len(pair.server.saw(h2.events.PingAckReceived)) == acks
        pair.wait(0.011)
    assert sizes == [48, 96, 192]
    assert not pair.client.streams
