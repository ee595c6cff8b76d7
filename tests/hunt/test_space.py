"""The plans that are tried, and how shards share them."""

from collections import Counter
from dataclasses import replace
from itertools import islice

import pytest

from tests.hunt.scripted import BUILT_IN, subject
from triton_chaos.core.errors import InputError
from triton_chaos.faultapi import Fault
from triton_chaos.hunt.smaller import plainer_faults
from triton_chaos.hunt.space import Shard, Space, choose_faults, variants_of
from triton_chaos.inject.spec import FaultSpec

SUBJECTS = [subject(), subject(kind="generate_stream")]


def plans(count, seed=1, shard="0/1", subjects=SUBJECTS):
    return [
        each for _, each in islice(Space(BUILT_IN, seed, Shard.parse(shard)).experiments(subjects), count)
    ]


def test_the_seed_decides_the_plans():
    assert plans(50) == plans(50) != plans(50, seed=2)


def test_the_first_round_has_every_variant_as_written_and_each_that_ends_calls_alone_too():
    solos = {(str(each),) for each in BUILT_IN if each.name in ("abort", "cancel", "deadline")}
    hands = [plan.faults for plan in plans(35, subjects=SUBJECTS[:1])]
    assert hands[0] in solos <= set(hands)
    assert {spec for hand in hands for spec in hand} >= set(map(str, BUILT_IN))


@pytest.mark.parametrize("seed", range(5))
def test_every_fault_is_dealt_within_ten_trials(seed):
    assert {name for plan in plans(10, seed) for name in plan.fault_names} == {each.name for each in BUILT_IN}


def test_a_subject_opens_with_cancellations_that_fit_its_pace():
    space = Space(BUILT_IN, 1, Shard(), aims=True)
    _, first = next(space.experiments([replace(subject(), latency=0.25)]))
    assert first.faults == ("cancel:delay=0..300ms,p=0.5",)


def test_the_first_subject_on_streams_is_then_cancelled_just_after_a_response():
    subjects = [replace(subject(model), latency=0.25, multiplexed=True) for model in "ab"]
    played = islice(Space(BUILT_IN, 1, Shard(), aims=True).experiments(subjects), 2, 4)
    assert [each.faults == ("cancel:after=1..3",) for _, each in played] == [True, False]


def test_with_many_endpoints_every_fault_comes_before_their_openings():
    kinds = ("grpc_stream", "generate_stream", "generate", "grpc_unary")
    played = plans(36, subjects=[subject(model, kind) for kind in kinds for model in "abc"])
    assert {name for plan in played[:14] for name in plan.fault_names} == {each.name for each in BUILT_IN}
    assert len({plan.traffic for plan in played if plan.faults == played[0].faults}) == 12


def test_later_rounds_vary_the_parameters_within_their_bounds():
    specs = {spec for plan in plans(600) for spec in plan.faults}
    assert len(specs) > 5 * len(BUILT_IN)
    assert all(str(FaultSpec.parse(spec)) == spec for spec in specs)


def test_http_traffic_gets_no_fault_that_is_for_grpc_alone():
    specs = {spec for plan in plans(200, subjects=SUBJECTS[1:]) for spec in plan.faults}
    assert all("http" in FaultSpec.parse(spec).protocols for spec in specs)


@pytest.mark.parametrize("numbers", [range(4), range(1, 5)])
def test_shards_split_the_search_with_nothing_lost_or_repeated(numbers):
    shares = [plans(10, shard=f"{number}/4") for number in numbers]
    assert Counter(str(plan) for share in shares for plan in share) == Counter(map(str, plans(40)))
    assert all(len({plan.traffic for plan in share}) == 2 for share in shares)


@pytest.mark.parametrize("text", ["5/4", "0/0", "-1/4", "1", "a/b", ""])
def test_a_bad_shard_is_refused(text):
    with pytest.raises(InputError, match="not a shard"):
        Shard.parse(text)


def test_a_blamed_fault_is_still_tried_on_other_traffic():
    space = Space(BUILT_IN, 1, Shard())
    space.avoid(SUBJECTS[0].label, frozenset({"cancel"}))
    cancelled = {
        plan.traffic for _, plan in islice(space.experiments(SUBJECTS), 100) if "cancel" in plan.fault_names
    }
    assert cancelled == {SUBJECTS[1].label}


@pytest.mark.parametrize(
    ("variants", "said"), [(("afterr=1",), "unknown key"), ("after=1", "must be a tuple")]
)
def test_a_mistake_in_the_variants_of_a_fault_is_named(variants, said):
    with pytest.raises(InputError, match=said):
        variants_of([type("Mistaken", (Fault,), {"name": "cancel", "variants": variants})])


def test_a_fault_is_made_plainer_one_key_at_a_time():
    plan = replace(SUBJECTS[0].choices[0], faults=("truncate:size=100B..300B,to=server,p=0.3",))
    assert [each.faults[0] for each in plainer_faults(plan)] == [
        "truncate:size=100B,to=server,p=0.3",
        "truncate:size=200B,to=server,p=0.3",
        "truncate:size=100B..300B,p=0.3",
        "truncate:size=100B..300B,to=server",
    ]


def test_two_faults_on_the_server_never_share_a_trial():
    played = islice(Space(choose_faults([], []).variants, 1, Shard()).experiments(SUBJECTS), 200)
    counts = {sum(FaultSpec.parse(spec).unit == "server" for spec in plan.faults) for _, plan in played}
    assert counts == {0, 1}
