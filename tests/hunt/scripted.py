"""A hunt whose server is a function, on a clock of its own."""

from dataclasses import replace
from random import Random

from triton_chaos.clients.client import Counts
from triton_chaos.clients.workload import Workload
from triton_chaos.core.findings import Finding
from triton_chaos.experiment.experiment import Experiment
from triton_chaos.experiment.outcome import Outcome
from triton_chaos.hunt.budget import Budget
from triton_chaos.hunt.finding_folder import FindingFolders
from triton_chaos.hunt.result import HuntFinding, HuntResult
from triton_chaos.hunt.search import Search
from triton_chaos.hunt.space import Shard, Space, Subject, variants_of
from triton_chaos.inject.armed import FaultStatus
from triton_chaos.inject.catalogue import all_faults
from triton_chaos.lab.server import Server
from triton_chaos.lab.spec import ServerSpec

SERVER = Server("127.0.0.1:1")
BUILT_IN = variants_of(
    each
    for each in all_faults().values()
    if each.__module__.startswith("triton_chaos_faults") and each.unit != "server"
)


def subject(model="m", kind="grpc_stream", connections=8):
    requests = 4 if kind == "grpc_stream" else 1
    workload = Workload(kind=kind, model=model, connections=connections, requests_per_stream=requests)
    return Subject([Experiment(SERVER, (workload,))], frozenset({"grpc" if workload.is_grpc else "http"}))


def found(**changes):
    fields = {
        "kind": "crash", "bug": "SIGSEGV", "message": "it died", "signatures": {"SIGSEGV": 2},
        "traffic": "m over grpc_stream", "faults": ["cancel:after=1"], "clients": 4, "shrunk": True, "trials": 5,
        "reproduced": 4, "control_trials": 5, "control_reproduced": 0, "found_after": 1, "settled_after": 2,
        "name": "crash-cancel", "rerun": ["repro", "{case}"],
    }  # fmt: skip
    return HuntFinding(**fields | changes)


class ScriptedOutcome(Outcome):
    def calls_until(self, finding):
        return 3


class Scripted:
    """`server(experiment, dice)` gives None, or findings such as "crash" or "crash/b leak": kinds, each with its bug.

    A hang takes its time, and a crash a second.
    """

    def __init__(
        self, folder, server, *, budget=300, seed=1, max_findings=None, fires=lambda spec: True, sites=()
    ):
        self.folder, self.server, self.fires, self.sites = folder, server, fires, dict.fromkeys(sites, 1000)
        self.now, self.experiments, self.dice = 0.0, [], Random(seed)
        self.smallest = {}
        self.result = HuntResult(seed=seed)
        budget = Budget(self.run, budget, str(seed), announce=lambda text: None, clock=lambda: self.now)
        space = Space(BUILT_IN, seed, Shard())
        self.search = Search(budget, space, self, self.result, measurements=5, max_findings=max_findings)

    def hunt(self, *subjects):
        self.search.conduct(lambda: self.search.search(subjects or [subject()]))
        return self.result

    def run(self, experiment, seed):
        self.experiments.append(experiment)
        said = self.server(experiment, self.dice)
        said, t = said if isinstance(said, tuple) else (said, 0.5)
        findings = [self.finding(*each.split("/"), t=t) for each in (said or "").split()]
        times = {"crash": t + 0.5, "stuck_model": experiment.checks.stall_after + 1}
        self.now += 0.5 + times.get(findings[0].kind if findings else None, experiment.seconds)
        statuses = [
            FaultStatus(0, spec.partition(":")[0], spec, "removed", "call", 1, int(self.fires(spec)), {}, [])
            for spec in experiment.faults
        ]
        errors = (
            {"CANCELLED": 1} if experiment.fault_names & {"cancel", "abort", "disconnect", "deadline"} else {}
        )
        (folder := self.folder / str(len(self.experiments))).mkdir()
        outcome = ScriptedOutcome(
            experiment=experiment, seed=seed, folder=folder, findings=findings, faults=statuses, requests=1,
            counts=[Counts(errors=errors)] * len(experiment.clients), sites=self.sites,
        )  # fmt: skip
        return replace(outcome, **self.more(experiment))

    def more(self, experiment):
        """Other fields of the outcome."""
        return {}

    def finding(self, kind, bug="", *, t):
        evidence = {"signature": f"{kind} {self.dice.choice('AAB')}", "bug": f"{kind}/{bug}"}
        return Finding(kind, kind, evidence=evidence, t=t, advice=kind == "ignored_cancel" or bug == "maybe")

    def keep(self, investigation, now):
        described = FindingFolders(self.folder, ServerSpec(), ()).describe(investigation, now)
        name = f"n{len(self.experiments)}-{len(self.smallest)}"
        self.smallest[name] = investigation.suspect.experiment
        return described.model_copy(update={"name": name})

    def drop(self, dropped):
        del self.smallest[dropped.name]

    def save(self, result):
        self.saved = result.model_copy(deep=True)
