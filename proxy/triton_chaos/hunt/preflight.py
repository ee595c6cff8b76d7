"""The one control before the search: which requests the models take, and how much load suits each."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from triton_chaos.clients.client import Client
from triton_chaos.clients.command import Command
from triton_chaos.clients.workload import Workload
from triton_chaos.core.errors import InputError
from triton_chaos.experiment.experiment import STALL_AFTER, Experiment
from triton_chaos.experiment.outcome import Outcome
from triton_chaos.hunt.search import Search
from triton_chaos.hunt.space import Subject
from triton_chaos.record import Recording, Request

CONNECTIONS = 8
_REQUESTS_PER_STREAM = 4
_CALLS, _VARIANTS = 100, 4
"""Of each workload. Each variant must come many times, so that the checks learn which answers never change."""
_SECONDS, _CONTROL_SECONDS = 2.0, 4.0
_AMPLE_SECONDS = 10
"""Of the budget for each model. With less, the trials are half as long."""
_QUEUE_SECONDS = 1.0
"""A model gets as many requests at a time as it works off in this long."""
_ATTEMPTS = 3
_SEARCH_SHARE = 0.4
"""Of the time left, which a failure without faults may not take."""
_TIMED_REQUESTS = 5000


@dataclass(frozen=True)
class Preflight:
    """`base` has the server, the checks and the wait for a model not yet timed. The rest is the user's, if given."""

    search: Search
    base: Experiment
    connections: int | None
    seconds: float | None
    stall_after: float | None

    def of_workloads(self, workloads: Sequence[Workload]) -> list[Subject]:
        """Each model's first endpoint comes before any model's second."""
        workloads = [each.model_copy(update={"variants": _VARIANTS}) for each in workloads]
        brief = [each.model_copy(update={"calls": _CALLS}) for each in workloads]
        outcome = self._control(brief, _CONTROL_SECONDS)
        counts = (
            dict(zip(map(id, outcome.experiment.clients), outcome.counts, strict=True)) if outcome else {}
        )
        answered = _answered(outcome) if outcome else []
        by_model: dict[str, list[tuple[Workload, str]]] = defaultdict(list)
        for workload, sent in zip(workloads, brief, strict=True):
            own = counts.get(id(sent))
            by_model[workload.model].append((workload, own.first_error if own and not own.ok else ""))
        refusals = [
            f"{model} rejected every request{tried[0][1]}"
            for model, tried in by_model.items()
            if all(error for _, error in tried)
        ]
        advice = "Give sample inputs with --samples FILE"
        if len(refusals) == len(by_model):
            raise InputError("\n".join([*refusals, advice]))
        self.search.result.problems += [f"{refusal}. {advice}" for refusal in refusals]
        least = _SECONDS if self.search.budget.left >= _AMPLE_SECONDS * len(by_model) else _SECONDS / 2
        ranks = [
            self._subjects(self._accepted(tried), [each for each in answered if each.model == model], least)
            for model, tried in by_model.items()
        ]
        return [subject for rank in itertools.zip_longest(*ranks) for subject in rank if subject]

    def of_clients(self, clients: Sequence[Client]) -> list[Subject]:
        """For a recording or a client command."""
        starts_late = any(isinstance(each, Command) for each in clients)
        outcome = self._control(clients, _CONTROL_SECONDS if starts_late else _SECONDS)
        if outcome is None or len(outcome.experiment.clients) < len(clients):
            return []
        if outcome.unseen:
            hint = " It must call {address}, which is also in $TRITON_CHAOS_ADDRESS." * (
                starts_late and not outcome.requests
            )
            raise InputError(f"the traffic does not work without faults: {outcome.unseen}.{hint}")
        answered = _answered(outcome)
        latencies = [each.latency or 0.0 for each in answered] or [0.0]
        paced = self._paced(clients, max(latencies))
        lead_in = answered[0].t - outcome.began if starts_late and answered else 0.0
        protocols = frozenset("http" if each.endpoint == "http" else "grpc" for each in answered)
        choice = replace(paced, seconds=paced.seconds + round(2 * max(lead_in, 0), 1))
        usual, streamed = statistics.median(latencies), any(each.endpoint == "stream" for each in answered)
        return [Subject([choice], protocols or frozenset({"grpc", "http"}), usual, streamed)]

    def _control(self, clients: Sequence[Client], seconds: float) -> Outcome | None:
        """One that passes. A failure is a finding in itself; its traffic is then left out, to time the rest."""
        search = self.search
        for _ in range(_ATTEMPTS):
            outcome = search.budget.run(
                replace(self.base, clients=tuple(clients), seconds=seconds), "control"
            )
            search.notice(
                replace(outcome, experiment=outcome.experiment.waiting(self.stall_after or STALL_AFTER))
            )
            if not outcome.failures:
                return outcome
            search.investigate(spare=_SEARCH_SHARE * search.budget.left)
            failing = {label for found in search.result.findings for label in found.traffic.split(", ")}
            if not (clients := [each for each in clients if each.label not in failing]):
                break
        return None

    def _accepted(self, tried: list[tuple[Workload, str]]) -> list[Workload]:
        accepted = [each for each, error in tried if not error]
        for workload, error in tried if accepted else ():
            if error and any(each.kind == workload.kind for each in accepted):
                self.search.note(f"{workload.model} rejected some requests, which are left out{error}")
                break
        for kind, error in {each.kind: error for each, error in reversed(tried)}.items() if accepted else ():
            if all(each.kind != kind for each in accepted):
                self.search.note(f"{accepted[0].model} is left out over {kind}{error}")
        return accepted

    def _subjects(self, workloads: list[Workload], answered: list[Request], least: float) -> list[Subject]:
        """Of one model. In the control each workload had one request open, so the slowest bounds the work on one."""
        latencies = [each.latency or 0.0 for each in answered] or [0.0]
        usual = statistics.median(latencies)
        work = max(statistics.mean(latencies) / max(len(workloads), 1), 1e-6)
        crowd = max(2, int(_QUEUE_SECONDS / work))
        connections = self.connections or min(CONNECTIONS, crowd)
        subjects = []
        for _, alike in itertools.groupby(workloads, lambda each: each.kind):
            own = list(alike)
            changes = {"connections": connections}
            if own[0].endpoint.multiplexed:
                changes["requests_per_stream"] = max(1, min(_REQUESTS_PER_STREAM, crowd // connections))
            slowest = max(min(latencies), work * connections * changes.get("requests_per_stream", 1))
            choices = [self._paced([each.model_copy(update=changes)], slowest, least) for each in own]
            endpoint = own[0].endpoint
            subjects.append(Subject(choices, frozenset({endpoint.protocol}), usual, endpoint.multiplexed))
        return subjects

    def _paced(self, clients: Sequence[Client], slowest: float, least: float = _SECONDS) -> Experiment:
        """With room for the slowest answer."""
        seconds = self.seconds or math.ceil(max(least, 2 * slowest))
        paced = replace(self.base, clients=tuple(clients), seconds=seconds)
        return paced.waiting(self.stall_after or math.ceil(max(STALL_AFTER, 3 * slowest)))


def _answered(outcome: Outcome) -> list[Request]:
    requests = itertools.islice(Recording(outcome.folder).requests(), _TIMED_REQUESTS)
    return [each for each in requests if each.status in ("OK", "200")]
