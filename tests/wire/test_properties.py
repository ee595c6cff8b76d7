"""The invariants, under seeded random traffic between two strict h2 peers."""

import pytest

from tests.support.taps import StreamTap
from tests.support.traffic import HARMFUL, HARMLESS, Traffic
from triton_chaos.wire.peers import CLIENT, SERVER
from triton_chaos.wire.tap import RECEIVED, SENT


def assert_each_peer_got_what_the_other_sent(pair):
    assert pair.link.server.total == pair.client.total
    assert pair.link.client.total == pair.server.total


@pytest.mark.parametrize("seed", range(12))
def test_without_a_fault_the_bytes_are_the_same_and_are_stored_once(seed):
    tap = StreamTap()
    traffic = Traffic(seed, tap=tap)
    traffic.run()
    assert_each_peer_got_what_the_other_sent(traffic.pair)
    assert tap.stored == len(traffic.pair.client.total) + len(traffic.pair.server.total)
    traffic.assert_nothing_is_left()


@pytest.mark.parametrize("seed", range(6))
def test_faults_with_p_0_change_no_byte(seed):
    specs = [spec + ",p=0" for spec in HARMLESS + HARMFUL if "p=0." not in spec]
    traffic = Traffic(seed, specs)
    traffic.run()
    assert_each_peer_got_what_the_other_sent(traffic.pair)


@pytest.mark.parametrize("seed", range(8))
def test_faults_that_select_nothing_leave_every_call_intact(seed):
    traffic = Traffic(seed, ["abort:model=absent", "deadline:model=absent", "cancel:header=absent"])
    traffic.run()
    for plan in traffic.plans.values():
        if not plan.given_up:
            traffic.assert_intact(plan)
    traffic.assert_nothing_is_left()


@pytest.mark.parametrize("seed", range(60))
def test_under_any_mix_of_faults_both_legs_stay_legal_and_unselected_calls_stay_intact(seed):
    harmful = seed % 3 != 0
    tap = StreamTap()
    traffic = Traffic(seed, HARMLESS + (HARMFUL * 2 if harmful else []), tap)
    traffic.run()
    for plan in traffic.plans.values():
        if not plan.given_up and (plan.model == "safe" or not harmful):
            traffic.assert_intact(plan)
        assert not traffic.pair.client.is_open(plan.stream)
    traffic.assert_nothing_is_left()
    for peer in (CLIENT, SERVER):
        assert tap.streams[peer, RECEIVED] == traffic.pair.peers[peer].total
        assert tap.streams[peer, SENT] == traffic.pair.link.ports[peer].total
