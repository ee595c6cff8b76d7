"""Puts a hunt together from what the user asked for, and runs it on a real server."""

import contextlib
import logging
import tempfile
import time
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from triton_chaos.clients.generate import workloads_for
from triton_chaos.clients.models import read_models
from triton_chaos.clients.samples import Samples
from triton_chaos.clients.workload import Workload
from triton_chaos.core.errors import InputError, RunError, unknown
from triton_chaos.core.folders import keep_out_of_git
from triton_chaos.core.masking import safe
from triton_chaos.experiment.experiment import Experiment
from triton_chaos.hunt.budget import Budget
from triton_chaos.hunt.finding_folder import FindingFolders
from triton_chaos.hunt.preflight import Preflight
from triton_chaos.hunt.progress import progress
from triton_chaos.hunt.result import HuntResult
from triton_chaos.hunt.runner import Runner, answers
from triton_chaos.hunt.search import Search
from triton_chaos.hunt.signals import Signals
from triton_chaos.hunt.space import FaultChoice, Shard, Space
from triton_chaos.inject.spec import FaultSpec
from triton_chaos.serve.server_faults import ServerFaults
from triton_chaos.wire.runtime import Runtime

log = logging.getLogger(__name__)
_LEAST_PATIENCE, _MOST_PATIENCE = 6.0, 30.0
_CASE_ATTEMPTS = 3
_LEARNING_SECONDS = 4.0


@dataclass(frozen=True, kw_only=True)
class Hunt:
    base: Experiment
    """The server and the checks. Without clients, requests are generated."""
    is_case: bool
    """Whether `base` is to be confirmed and shrunk as it is, with no search."""
    samples: Samples
    models: tuple[str, ...]
    endpoints: tuple[str, ...]
    faults: FaultChoice
    budget: float
    seed: int
    shard: Shard
    connections: int | None
    trial_time: float | None
    stall_after: float | None
    measurements: int
    max_findings: int | None

    def run(self, folders: FindingFolders) -> HuntResult:
        """The budget counts from when the server is first ready, so an installation takes none of it."""
        signals, server = Signals(), self.base.server
        result = HuntResult(
            seed=self.seed, shards=[str(self.shard)], triton=server.release, triton_core=server.core
        )
        with contextlib.ExitStack() as stack:
            stack.enter_context(signals.held())
            scratch = Path(
                stack.enter_context(tempfile.TemporaryDirectory(prefix=".trials-", dir=folders.out))
            )
            keep_out_of_git(scratch, "*")
            server.prepare_for(self.faults.variants)
            with signals.allowed():
                stack.enter_context(server)
            runner = Runner(scratch, time.monotonic() + self.budget)
            if not (server.managed or answers(server)):
                raise RunError(
                    f"{server.grpc_address} answers no probe; is it running, and does it need --header?"
                )
            workloads = [] if self.base.clients else self._workloads(result)
            log.info(
                "hunting on %s into %s, with seed %d", server.label or "the server", folders.out, self.seed
            )
            announce = stack.enter_context(progress(self.budget))
            search = Search(
                Budget(
                    signals.guard(runner.run), self.budget, f"{self.seed}/{self.shard}", announce=announce
                ),
                Space(self._admitted(result), self.seed, self.shard, aims=self.faults.aims),
                folders,
                result,
                measurements=self.measurements,
                max_findings=self.max_findings,
                pauses=self.faults.pauses,
            )
            try:
                search.conduct(
                    lambda: self._repeat_case(search) if self.is_case else self._search(search, workloads)
                )
            except RunError as error:
                log.error("%s", safe(str(error), keep="\n"))
        return result

    def _search(self, search: Search, workloads: list[Workload]) -> None:
        patience = self.stall_after or min(max(self.budget / 15, _LEAST_PATIENCE), _MOST_PATIENCE)
        preflight = Preflight(
            search, self.base.waiting(patience), self.connections, self.trial_time, self.stall_after
        )
        search.search(
            preflight.of_workloads(workloads) if workloads else preflight.of_clients(self.base.clients)
        )

    def _repeat_case(self, search: Search) -> None:
        if (
            self.base.faults and "wrong_answer" not in self.base.checks.skip_checks
        ):  # It learns from a control.
            brief = replace(self.base.control, seconds=min(self.base.seconds, _LEARNING_SECONDS))
            search.attempt(brief, "control")
        for _ in range(min(self.measurements, _CASE_ATTEMPTS)):
            outcome = search.attempt(self.base)
            if outcome.failures:
                return
            if outcome.unseen:
                search.result.problems.append(outcome.unseen)

    def _admitted(self, result: HuntResult) -> list[FaultSpec]:
        """Those that this server can have. Somebody else's gets no fault on the server unless it was named."""
        server, named = self.base.server, self.faults.named
        runner = ServerFaults(server, Runtime(time.monotonic, dial=lambda connection: None))
        admitted = [each for each in self.faults.variants if each.unit != "server" or server.managed or named]
        for spec in [each for each in admitted if each.unit == "server"]:
            try:
                runner.admit(spec)
            except InputError as error:
                if named:
                    raise
                admitted.remove(spec)
                result.notes.append(f"left out {spec}: {error}")
        return admitted

    def _workloads(self, result: HuntResult) -> list[Workload]:
        server = self.base.server
        ready, left_out = read_models(server, [*self.models, *self.samples.models])
        result.problems += [
            f"{name} is left out: {why}" for name, why in left_out.items() if self._wants(name)
        ]
        if not ready:
            raise InputError("\n".join(["the server has no model that is ready", *result.problems]))
        for pattern in (*self.samples.models, *self.models):
            if not any(_matches(name, pattern) for name in ready):
                raise unknown("model", pattern, ready)
        workloads = [
            workload
            for name, model in ready.items()
            if self._wants(name)
            for workload in workloads_for(model, self.samples.models.get(name, ()))
            if (not self.endpoints or workload.kind in self.endpoints)
            and (workload.is_grpc or workload.endpoint.prompt or server.http_address)
        ]
        if not workloads:
            hint = "" if server.http_address else "; HTTP needs --http-upstream"
            raise InputError(f"none of the models can be called over {', '.join(self.endpoints)}{hint}")
        return workloads

    def _wants(self, model: str) -> bool:
        return not self.models or any(_matches(model, pattern) for pattern in self.models)


def _matches(model: str, pattern: str) -> bool:
    return model == pattern or fnmatchcase(model, pattern)
