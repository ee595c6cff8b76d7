"""Searching, confirming and shrinking, against servers whose bugs are known."""

import itertools

import pytest

from tests.hunt.scripted import Scripted, subject
from triton_chaos.hunt.plan import Pace, Plan
from triton_chaos.hunt.survey import Survey


def needs(*names, kind="crash", rate=1.0, connections=1):
    def server(plan, dice):
        enough = plan.traffic.workloads[0].connections >= connections
        chance = 1 - (1 - rate) ** (plan.pace.seconds / 2)
        return kind if plan.names >= set(names) and enough and dice.random() < chance else None

    return server


def names_in(result):
    return sorted(sorted(each.identity[1]) for each in result.findings)


def test_a_finding_is_shrunk_to_the_fault_and_the_clients_that_it_needs(tmp_path):
    hunt = Scripted(tmp_path, needs("latency", connections=3))
    [finding] = hunt.hunt().findings
    [workload] = hunt.smallest[finding.name].traffic.workloads
    assert finding.faults == ["latency:time=1ms"]
    assert (workload.connections, workload.requests_per_stream) == (4, 1)
    assert (finding.reproduced, finding.trials, finding.control_reproduced, finding.control_trials) == (
        5,
        5,
        0,
        5,
    )
    assert finding.shrunk
    assert set(finding.signatures) == {"crash A", "crash B"}


def test_a_bug_that_needs_two_faults_keeps_both(tmp_path):
    result = Scripted(tmp_path, needs("cancel", "delay"), budget=900).hunt()
    assert names_in(result) == [["cancel", "delay"]]


def test_the_search_goes_on_to_a_different_bug(tmp_path):
    crash, hang = needs("cancel"), needs("slow_reader", kind="stuck_model")
    result = Scripted(tmp_path, lambda *trial: crash(*trial) or hang(*trial), budget=900).hunt()
    assert sorted((each.kind, *each.identity[1]) for each in result.findings) == [
        ("crash", "cancel"),
        ("hang", "slow_reader"),
    ]


def test_it_stops_at_the_number_of_findings_asked_for(tmp_path):
    result = Scripted(tmp_path, lambda plan, _: "crash" if plan.faults else None, max_findings=2).hunt()
    assert (len(result.findings), result.ended, result.exit_status) == (2, "max_findings", 1)


@pytest.mark.parametrize("rate", [0.1, 0.3, 0.6])
def test_a_race_is_nearly_always_shrunk_to_its_cause(tmp_path_factory, rate):
    results = [
        Scripted(
            tmp_path_factory.mktemp("race"), needs("cancel", rate=rate), seed=seed, max_findings=1
        ).hunt()
        for seed in range(20)
    ]
    assert sum(names_in(each) == [["cancel"]] for each in results) >= 17


def test_a_smaller_plan_must_fail_in_the_same_way(tmp_path):
    def server(plan, _):
        if "cancel" in plan.names:
            return "crash" if plan.traffic.workloads[0].connections > 2 else "stuck_model"
        return None

    hunt = Scripted(tmp_path, server)
    [finding] = hunt.hunt().findings
    assert hunt.smallest[finding.name].traffic.workloads[0].connections == 4
    assert finding.signature.startswith("crash")
    assert any(each.startswith("stuck_model") for each in finding.signatures)


def test_a_failure_that_the_control_shows_too_is_not_blamed_on_faults(tmp_path):
    result = Scripted(tmp_path, needs()).hunt()
    assert ([each.faults for each in result.findings], result.ended) == ([[]], "exhausted")


def test_a_failing_control_is_the_finding(tmp_path):
    hunt = Scripted(tmp_path, needs())
    assert hunt.search.control(Plan(subject().choices[0]), Pace()) is None
    assert [(each.faults, each.reproduced) for each in hunt.result.findings] == [([], 5)]


@pytest.mark.parametrize(("hangs", "expected"), [("yyyn", [[], ["cancel"]]), ("y", [[]])])
def test_an_endpoint_that_hangs_by_itself_is_searched_for_crashes_unless_it_always_does(
    tmp_path, hangs, expected
):
    turns = itertools.cycle(hangs)

    def server(plan, _):
        return "crash" if "cancel" in plan.names else "stuck_model" if next(turns) == "y" else None

    hunt = Scripted(tmp_path, server, budget=900)
    survey = Survey(hunt.search, 8, None, None, patience=30)
    candidates = {"m": subject().choices[0].workloads}
    hunt.search.conduct(lambda: hunt.search.search(survey.of_models(candidates)))
    assert (names_in(hunt.result), hunt.result.unconfirmed) == (expected, [])
    assert any(plan.faults for plan in hunt.plans) == (len(expected) > 1)


def test_a_server_that_answers_when_given_longer_has_not_hung(tmp_path):
    def slow(plan, _):
        return "stuck_model" if "burst" in plan.names and plan.pace.stall_after < 5 else None

    result = Scripted(tmp_path, slow).hunt()
    assert result.unconfirmed
    assert (result.findings, result.exit_status) == ([], 0)


def test_a_crash_that_never_comes_again_is_kept_as_a_doubt(tmp_path):
    kinds = iter([None, "crash"])
    result = Scripted(tmp_path, lambda *_: next(kinds, None)).hunt()
    assert [(each.kind, each.reproduced) for each in result.unconfirmed] == [("crash", 0)]
    assert (result.findings, result.exit_status) == ([], 3)


def test_a_rare_crash_with_a_signature_that_is_already_found_gets_fewer_trials(tmp_path):
    def trials_for_one_crash(hunt):
        kinds, before = iter(["crash"]), len(hunt.plans)
        hunt.server = lambda *_: next(kinds, None)
        hunt.search.attempt(Plan(subject().choices[0], ("deadline",)))
        return len(hunt.plans) - before

    hunt = Scripted(tmp_path, None, budget=900)
    new = trials_for_one_crash(hunt)
    hunt.server = needs("cancel")
    hunt.search.attempt(Plan(subject().choices[0], ("cancel",)))
    assert (new, trials_for_one_crash(hunt)) == (13, 4)


def test_a_growing_queue_is_no_failure(tmp_path):
    result = Scripted(tmp_path, lambda *_: "pending_growth").hunt()
    assert (result.findings, result.unconfirmed, result.exit_status) == ([], [], 0)


@pytest.mark.parametrize("budget", [3, 20, 45, 100, 300])
@pytest.mark.parametrize("kind", ["crash", "stuck_model", None])
def test_it_keeps_to_its_budget(tmp_path, budget, kind):
    hunt = Scripted(tmp_path, needs("cancel", kind=kind, rate=0.7), budget=budget)
    assert hunt.hunt().ended == "budget"
    assert hunt.now <= budget


def test_a_budget_too_small_for_one_trial_is_not_a_pass(tmp_path):
    assert Scripted(tmp_path, needs("cancel"), budget=3).hunt().exit_status == 3


def test_time_is_kept_back_for_a_failure_in_the_last_trial(tmp_path_factory):
    quiet = Scripted(tmp_path_factory.mktemp("quiet"), lambda *_: None)
    quiet.hunt()
    culprit = quiet.plans[-1].faults[0].partition(":")[0]

    def server(plan, dice):
        return needs(culprit)(plan, dice) if len(late.plans) >= len(quiet.plans) else None

    late = Scripted(tmp_path_factory.mktemp("late"), server)
    assert names_in(late.hunt()) == [[culprit]]


def test_an_interruption_while_shrinking_keeps_the_finding(tmp_path):
    def server(plan, dice):
        if plan.traffic.workloads[0].connections == 1:
            raise KeyboardInterrupt
        return needs("cancel")(plan, dice)

    hunt = Scripted(tmp_path, server)
    hunt.hunt()
    assert (names_in(hunt.saved), hunt.saved.ended) == ([["cancel"]], "interrupted")
    assert not hunt.saved.findings[0].shrunk


def test_with_no_finding_it_tells_what_fired_and_leaves_no_recording(tmp_path):
    result = Scripted(tmp_path, lambda *_: None, fires=lambda spec: not spec.startswith("bdp_storm")).hunt()
    assert result.faults["cancel"].fired > 0
    assert (result.faults["bdp_storm"].trials, result.faults["bdp_storm"].fired) == (2, 0)
    assert result.traffic == {"m over grpc_stream": result.trials}
    assert not list(tmp_path.iterdir())
