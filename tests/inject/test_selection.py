"""Which calls a fault hits, told by the status that each client call gets."""

import pytest

from tests.support.bench import Bench
from tests.support.messages import STREAM, request, stream_response
from tests.support.peers import Pair
from triton_chaos.faultapi import Fault
from triton_chaos.inject.spec import FaultSpec


def aborted(pair, count, **call):
    streams = [pair.client.call(request(), **call) for _ in range(count)]
    pair.sync()
    return [number for number, stream in enumerate(streams) if pair.client.streams[stream].status]


@pytest.mark.parametrize(
    ("selectors", "expected"),
    [
        ("first=3", [0, 1, 2]),
        ("skip=6", [6, 7]),
        ("every=3", [2, 5]),
        ("skip=1,every=2,first=2", [2, 4]),
        ("p=0", []),
        ("model=ec*|other,first=1", [0]),
        ("model=ech", []),
        ("method=modelinfer,first=1", [0]),
        ("method=ModelStreamInfer", []),
        ("header=X-Tenant:a*,first=1", [0]),
        ("header=x-tenant:b*", []),
        ("header=x-absent", []),
        ("client=127.0.0.0/8,first=1", [0]),
        ("client=*:50000,first=1", [0]),
        ("client=127.0.0.2", []),
    ],
)
def test_selectors(selectors, expected):
    assert aborted(Pair(f"abort:{selectors}"), 8, headers=[("x-tenant", "acme")]) == expected


def test_start_and_for_bound_the_time():
    pair = Pair("abort:start=1s,for=2s")
    hits = []
    for _ in range(4):
        hits.append(bool(aborted(pair, 1)))
        pair.wait(1)
    assert hits == [False, True, True, False]


def test_draws_depend_on_the_seed_and_not_on_other_faults():
    def run(seed, *others):
        return aborted(Pair(bench=Bench(*others, "abort:p=0.5", seed=seed)), 60)

    assert run(1) == run(1, "slow_reader:p=0.5") != run(2)
    assert 20 < len(run(1)) < 40


def test_a_range_is_drawn_at_each_hit():
    pair = Pair("cancel:after=1..4")
    streams = [pair.client.call(request(), path=STREAM) for _ in range(40)]
    pair.sync()
    for stream in streams:
        pair.server.answer(stream, *[stream_response()] * 9)
    pair.sync()
    assert {len(pair.client.streams[stream].messages) for stream in streams} == {1, 2, 3, 4}


def test_a_connection_fault_with_a_model_takes_the_connection_that_carries_it():
    bench = Bench("disconnect:delay=0,model=victim")
    pairs = [Pair(bench=bench), Pair(bench=bench)]
    for pair, model in zip(pairs, ("echo", "victim"), strict=True):
        pair.client.call(request(model))
        pair.wait(1)
    assert [pair.link.client.ended for pair in pairs] == [None, "fin"]


def test_figures_tell_matching_from_firing():
    pair = Pair("abort:first=2", "cancel:after=9", "delay:model=nobody")
    aborted(pair, 5)
    figures = [(each.matched, each.fired, each.notes) for each in pair.bench.injector.statuses()]
    assert figures == [(2, 2, []), (3, 0, ["never fired"]), (0, 0, ["never fired: it selected no request"])]


def test_a_fault_that_raises_is_switched_off_and_lets_go():
    class Broken(Fault):
        name = "broken"

        def on_request(self, message):
            message.hold()
            raise KeyError("oops")

    pair = Pair()
    fault = pair.bench.injector.add(FaultSpec(Broken, {}))
    pair.client.call(request())
    pair.link.from_client(pair.client.output())
    pair.bench.wait(0)
    pair.server.receive(pair.link.server.read())
    assert pair.server.streams[1].messages == [request()]
    assert "KeyError('oops') at test_selection.py" in fault.status().notes[0]
