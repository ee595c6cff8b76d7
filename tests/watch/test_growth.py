import math

import pytest

from triton_chaos.watch.growth import Memory, Queue, Queues

MIB = 1 << 20


def queue_findings(pending, *, finishing, producing=False):
    """One sample a second, against a limit of five seconds."""
    queues, found = Queues(5), []
    for second, count in enumerate(pending):
        sample = {"m": Queue(count, second * finishing)}
        found += queues.sample(sample, second, lambda _, now=second: now if producing else -math.inf)
    return [(each.evidence["before"], each.evidence["pending"]) for each in found]


def memory_findings(sizes, limit=None):
    memory = Memory(limit, 2)
    found = [each for second, size in enumerate(sizes) for each in memory.sample(size * MIB, second)]
    return [each.evidence["bytes"] // MIB for each in found]


class TestQueues:
    def test_one_that_has_grown_and_stands_still_is_reported_once_until_it_empties(self):
        assert queue_findings([0, *[3] * 20, 0, *[4] * 20], finishing=False) == [(0, 3), (0, 4)]

    def test_an_overload_is_reported_though_the_model_works(self):
        assert queue_findings(range(0, 100, 4), finishing=True) == [(0, 20)]

    @pytest.mark.parametrize(
        "pending", [[0, *[50] * 20], [0, *range(50, 0, -1)], [3, 9, 2, 30, 8, 40, 7] * 4]
    )
    def test_a_steady_load_and_bursts_are_not(self, pending):
        assert queue_findings(pending, finishing=True) == []

    def test_nor_is_a_wait_behind_a_request_that_produces(self):
        assert queue_findings([0, *[3] * 20], finishing=False, producing=True) == []


class TestMemory:
    def test_growth_that_lasts_is_reported_once_until_it_has_gone(self):
        assert memory_findings([40, *[400] * 9, 50, *[500] * 9]) == [400, 500]

    def test_a_spike_is_not(self):
        assert memory_findings([40, 900, 900, 40, 900, 40]) == []

    def test_a_large_server_has_to_double_unless_a_limit_is_given(self):
        sizes = [8000, *[9000] * 9]
        assert (memory_findings(sizes), memory_findings(sizes, 500 * MIB)) == ([], [9000])
