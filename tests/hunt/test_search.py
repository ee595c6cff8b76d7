"""Searching, confirming and shrinking, against servers whose bugs are known."""

import itertools
import sys
from dataclasses import replace
from typing import NamedTuple

import pytest

from tests.hunt.scripted import BUILT_IN, SERVER, Scripted, subject
from triton_chaos.clients.client import Counts
from triton_chaos.clients.command import Command
from triton_chaos.core.findings import Answer
from triton_chaos.experiment.experiment import Experiment
from triton_chaos.hunt.space import Shard, Space, Subject
from triton_chaos.inject.spec import FaultSpec


def needs(*names, kind="crash", rate=1.0, connections=1):
    def server(plan, dice):
        enough = plan.clients[0].connections >= connections
        chance = 1 - (1 - rate) ** (plan.seconds / 2)
        return kind if plan.fault_names >= set(names) and enough and dice.random() < chance else None

    return server


def names_in(result):
    return sorted(sorted(each.scenario[1]) for each in result.findings)


def test_a_finding_is_shrunk_to_the_fault_and_the_clients_that_it_needs(tmp_path):
    hunt = Scripted(tmp_path, needs("latency", connections=3))
    [finding] = hunt.hunt().findings
    [workload] = hunt.smallest[finding.name].clients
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
    assert sorted((each.kind, *each.scenario[1]) for each in result.findings) == [
        ("crash", "cancel"),
        ("hang", "slow_reader"),
    ]


def test_it_stops_at_the_number_of_findings_asked_for(tmp_path):
    def server(plan, _):
        return f"crash/{min(plan.fault_names)}" if plan.faults else None

    result = Scripted(tmp_path, server, max_findings=2).hunt()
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


@pytest.mark.parametrize("other", ["stuck_model", "crash/another"])
def test_a_smaller_experiment_must_have_the_same_bug_and_the_other_is_reported_apart(tmp_path, other):
    def server(plan, _):
        if "cancel" in plan.fault_names:
            return "crash/first" if plan.clients[0].connections > 2 else other
        return None

    hunt = Scripted(tmp_path, server)
    sizes = {each.bug: hunt.smallest[each.name].clients[0].connections for each in hunt.hunt().findings}
    assert (sizes.pop("crash/first"), list(sizes.values())) == (4, [1])


def test_every_failure_of_one_trial_is_a_finding_and_advice_hides_none(tmp_path):
    result = Scripted(tmp_path, needs("cancel", kind="ignored_cancel leak server_error")).hunt()
    assert sorted(each.kind for each in result.findings) == ["leak", "server_error"]
    assert {each.kind for each in result.advice} == {"ignored_cancel"}


def test_a_stream_that_is_stuck_for_want_of_a_final_flag_is_reported_as_that_alone(tmp_path):
    def server(plan, _):
        return "stuck_stream" + " unfinished_request" * (plan.clients[0].connections > 1)

    result = Scripted(tmp_path, server).hunt()
    assert [each.kind for each in result.findings + result.unconfirmed] == ["unfinished_request"]


@pytest.mark.parametrize(
    ("after_a_control", "verdict"),
    [("wrong_answer", "failed"), ("wrong_answer/maybe", "unknown"), (None, "passed")],
)
def test_an_answer_that_may_have_changed_is_judged_again_after_a_control(tmp_path, after_a_control, verdict):
    def server(experiment, dice):
        controlled = any(not each.faults for each in scripted.experiments)
        if "cancel" in experiment.fault_names:
            return after_a_control if controlled else "wrong_answer/maybe"
        return None

    scripted = Scripted(tmp_path, server, budget=150)
    result = scripted.hunt()
    assert (result.verdict, len(result.doubts)) == (verdict, verdict == "unknown")
    assert result.controls


def test_a_changed_answer_for_which_no_time_is_left_is_no_pass(tmp_path):
    result = Scripted(tmp_path, lambda *_: "wrong_answer/maybe", budget=12).hunt()
    assert "a suspected wrong_answer on m over grpc_stream" in result.doubts


def test_a_crash_under_load_does_not_hide_a_mistake_under_the_same_fault(tmp_path):
    crash, leak = needs("cancel", connections=4), needs("cancel", kind="leak")
    result = Scripted(tmp_path, lambda *trial: crash(*trial) or leak(*trial), budget=120).hunt()
    assert sorted(each.kind for each in result.findings) == ["crash", "leak"]


def test_a_failure_that_the_control_shows_too_is_not_blamed_on_faults(tmp_path):
    result = Scripted(tmp_path, needs()).hunt()
    assert ([each.faults for each in result.findings], result.ended) == ([[]], "exhausted")


def test_faults_are_not_blamed_beside_failing_controls_when_the_time_runs_out(tmp_path):
    def server(plan, _):
        controls = sum(not each.faults for each in hunt.experiments)
        return "leak" if plan.faults or controls > 1 else None

    hunt = Scripted(tmp_path, server, budget=30, max_findings=1)
    [finding] = hunt.hunt().findings
    assert (finding.faults, finding.trials < 5) == ([], True)


def test_an_opening_that_came_too_late_to_fire_is_tried_sooner(tmp_path):
    hunt = Scripted(tmp_path, lambda *_: None, fires=lambda spec: "2.4s" not in spec, budget=30)
    hunt.search._space = Space(BUILT_IN, 1, Shard(), aims=True)
    hunt.hunt(replace(subject("a"), latency=2.0), subject("b"))
    assert [each.faults for each in hunt.experiments[:2]] == [
        ("cancel:delay=0..2.4s,p=0.5",),
        ("cancel:delay=0..240ms,p=0.5",),
    ]


def test_traffic_that_hangs_now_and_then_by_itself_is_still_searched_for_crashes(tmp_path):
    turns = itertools.cycle("yyyn")

    def server(plan, _):
        if "latency" in plan.fault_names:
            return "crash"
        return "stuck_model" if next(turns) == "y" else None

    assert names_in(Scripted(tmp_path, server, budget=900).hunt()) == [[], ["latency"]]


def test_a_hang_that_does_not_outlast_a_longer_wait_is_a_doubt_and_no_finding(tmp_path):
    def slow(plan, _):
        return "stuck_model" if "burst" in plan.fault_names and plan.checks.stall_after < 5 else None

    result = Scripted(tmp_path, slow).hunt()
    assert result.unconfirmed
    assert (result.findings, result.exit_status) == ([], 3)


def test_a_crash_that_never_comes_again_is_kept_as_a_doubt(tmp_path):
    kinds = iter([None, "crash"])
    result = Scripted(tmp_path, lambda *_: next(kinds, None)).hunt()
    assert [(each.kind, each.reproduced) for each in result.unconfirmed] == [("crash", 0)]
    assert (result.findings, result.exit_status) == ([], 3)


def test_a_bug_that_is_already_found_is_not_looked_into_again(tmp_path):
    hunt = Scripted(tmp_path, lambda plan, _: "crash" if plan.faults else None, budget=900)
    hunt.search.attempt(replace(subject().choices[0], faults=("cancel",)))
    hunt.search.investigate()
    before = len(hunt.experiments)
    hunt.search.attempt(replace(subject().choices[0], faults=("deadline",)))
    hunt.search.investigate()
    assert (len(hunt.experiments) - before, len(hunt.result.findings)) == (1, 1)


def test_a_check_that_passed_one_model_does_not_vouch_for_another(tmp_path):
    hunt = Scripted(tmp_path, lambda *_: None, budget=100)
    hunt.more = lambda plan: {
        "answers": [Answer("own", "unknown" if "b over" in plan.traffic else "passed", "no log")]
    }
    assert hunt.hunt(subject("a"), subject("b")).doubts == ["own: no log"]


def test_a_client_command_that_fails_once_the_faults_are_gone_is_no_pass(tmp_path):
    hunt = Scripted(tmp_path, lambda *_: None, budget=100)
    hunt.more = lambda plan: {"counts": [Counts(last_run_failed="abort" in plan.fault_names)]}
    [doubt] = hunt.hunt(Subject([Experiment(SERVER, (Command(sys.executable),))], frozenset({"grpc"}))).doubts
    assert "abort" in doubt and "failed after the faults" in doubt


def test_advice_is_no_failure(tmp_path):
    result = Scripted(tmp_path, lambda *_: "ignored_cancel").hunt()
    assert (result.findings, result.unconfirmed, result.exit_status) == ([], [], 0)


@pytest.mark.parametrize("kind", ["crash", "stuck_model", "leak"])
def test_a_failure_that_was_seen_is_never_a_pass_however_soon_the_budget_ends(tmp_path_factory, kind):
    for budget in range(8, 40):
        result = Scripted(tmp_path_factory.mktemp("brief"), needs("cancel", kind=kind), budget=budget).hunt()
        assert result.exit_status in (1, 3)


def test_a_hunt_that_left_faults_untried_could_not_tell(tmp_path):
    result = Scripted(tmp_path, lambda *_: None, budget=15).hunt()
    assert (result.exit_status, result.controls) == (3, 0)
    assert "faults were not tried" in result.doubts[0]
    assert 0 < result.covered < result.planned


def test_a_minute_puts_a_fault_on_each_of_ten_models(tmp_path):
    result = Scripted(tmp_path, lambda *_: None, budget=60).hunt(*(subject(f"m{n}") for n in range(10)))
    assert len(result.traffic) == 10 and all(result.traffic.values())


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
    culprit = quiet.experiments[-1].faults[0].partition(":")[0]

    def server(plan, dice):
        return needs(culprit)(plan, dice) if len(late.experiments) >= len(quiet.experiments) else None

    late = Scripted(tmp_path_factory.mktemp("late"), server)
    [names] = names_in(late.hunt())
    assert culprit in names


def test_an_interruption_while_shrinking_keeps_the_finding(tmp_path):
    def server(plan, dice):
        if plan.clients[0].connections == 1:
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
    assert 0 < result.traffic["m over grpc_stream"] <= result.trials
    assert result.exit_status == 0
    assert not list(tmp_path.iterdir())


class NamedSite(NamedTuple):
    name: str

    @property
    def portable_name(self):
        return self.name


SITES = [NamedSite(f"0000000a+{number:#x}") for number in range(1, 61)]


def race_at(site, *, natural_rate, late=0.0):
    """A crash under cancellation that a pause at that site makes sure. It shows `late` seconds after the pause."""

    def server(plan, dice):
        pauses = [FaultSpec.parse(each).values for each in plan.faults if each.startswith("pause")]
        begins = [each["start"] for each in pauses if str(each["site"]) == site.name]
        if "cancel" not in plan.fault_names:
            return None
        if begins:
            return "crash", begins[0] + 0.05 + late
        return needs("cancel", rate=natural_rate)(plan, dice)

    return server


@pytest.mark.parametrize("late", [0.0, 0.25])
@pytest.mark.parametrize("natural_rate", [0.0, 0.1])
def test_a_sweep_finds_the_site_that_makes_a_race_sure(tmp_path, natural_rate, late):
    hunt = Scripted(
        tmp_path, race_at(SITES[40], natural_rate=natural_rate, late=late), sites=SITES, budget=400
    )
    [finding] = hunt.hunt().findings
    [workload] = hunt.smallest[finding.name].clients
    assert (finding.faults[-1], finding.scenario[1]) == (f"pause:site={SITES[40].name}", {"cancel", "pause"})
    assert (finding.reproduced, finding.trials, workload.connections, workload.calls) == (5, 5, 1, 12)
    assert (finding.parts["pause_alone"].reproduced, finding.parts["wire_alone"].trials) == (0, 3)
    assert hunt.result.unconfirmed == []


def test_a_paused_race_that_one_client_meets_later_still_shrinks_to_one_client(tmp_path):
    def server(plan, dice):
        late = 0.4 * 8 / plan.clients[0].connections
        said = race_at(SITES[0], natural_rate=0, late=late)(plan, dice)
        return said if said and said[1] < plan.seconds else None

    hunt = Scripted(tmp_path, server, sites=SITES, budget=400)
    [finding] = hunt.hunt().findings
    assert (finding.clients, finding.reproduced, finding.trials) == (1, 5, 5)


def test_sites_that_only_a_fault_reaches_go_first_and_rare_ones_get_longer_pauses(tmp_path):
    hunt = Scripted(tmp_path, lambda *_: None, sites=SITES[:3])
    hunt.search.attempt(subject().choices[0], "control")
    hunt.sites = {SITES[0]: 1000, SITES[1]: 100, SITES[2]: 10, SITES[3]: 100}
    hunt.hunt()
    sweep = next(each for each in hunt.experiments if "pause" in each.fault_names)
    pauses = [FaultSpec.parse(each).values for each in sweep.faults[1:]]
    assert [(str(each["site"]), each["time"]) for each in pauses] == [
        (SITES[number].name, time) for number, time in ((3, 0.01), (2, 0.03), (1, 0.01), (0, 0.003))
    ]
    assert "wrong_answer" in sweep.checks.skip_checks


def test_a_sweep_of_a_sound_server_pauses_at_every_site_and_finds_nothing(tmp_path):
    result = Scripted(tmp_path, lambda *_: None, sites=SITES).hunt()
    assert (result.exit_status, result.sites_paused, result.sites) == (0, 60, 60)
