"""Runs a hunt's trials on a real server, which is started again only if it may be damaged."""

import asyncio
import itertools
import logging
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from triton_chaos.core.errors import RunError
from triton_chaos.core.units import format_time
from triton_chaos.experiment.experiment import Experiment
from triton_chaos.experiment.outcome import Outcome
from triton_chaos.experiment.trial import run_trial
from triton_chaos.lab.server import Server
from triton_chaos.watch.probes import probe_server

log = logging.getLogger(__name__)
_COMEBACK_SECONDS = 120.0
_PROBE_SECONDS = 10.0
_BRIEF_SECONDS = 0.2
_UNLOADING = frozenset({"reload", "signal"})


class Runner:
    def __init__(self, scratch: Path, deadline: float) -> None:
        """No wait for somebody else's server goes beyond `deadline`, by `time.monotonic`."""
        self._deadline = deadline
        self._folders = (scratch / str(number) for number in itertools.count(1))
        self._awaits_restart = False
        self._last_faults: frozenset[str] = frozenset()
        self._baselines: dict[str, Any] = {}
        """What the checks learned in the latest sound control, by the label of each of its clients."""

    def run(self, experiment: Experiment, seed: int) -> Outcome:
        server = experiment.server
        if self._awaits_restart:
            self._await_restart(experiment.control)
        # Earlier trials may have left requests behind, which must not be laid to a control or to an unloading.
        needs_fresh = not experiment.faults or not _UNLOADING.isdisjoint(experiment.fault_names)
        if (self._last_faults and needs_fresh) or not _UNLOADING.isdisjoint(self._last_faults):
            server.stop()
        self._last_faults = experiment.fault_names
        baseline = self._baselines.get(experiment.clients[0].label)
        outcome = run_trial(experiment, next(self._folders), seed, baseline=baseline)
        if not (experiment.faults or outcome.failures):
            for client in experiment.clients:
                self._baselines[client.label] = (baseline or {}) | (outcome.baseline or {})
        self._awaits_restart = not server.managed and outcome.verdict in ("crash", "hang")
        return outcome

    def _await_restart(self, control: Experiment) -> None:
        """Probes do not show a model that is still stuck, so the server must pass a brief control too."""
        server, began = control.server, time.monotonic()
        last_try = min(began + _COMEBACK_SECONDS, self._deadline - 2 * control.checks.stall_after)
        log.info("waiting for %s to work again", server.grpc_address)
        while True:
            if answers(server):
                outcome = run_trial(replace(control, seconds=_BRIEF_SECONDS), next(self._folders), 0)
                outcome.discard()
                if not outcome.failures:
                    return
            if time.monotonic() > last_try:
                waited = format_time(round(time.monotonic() - began))
                raise RunError(
                    f"{server.grpc_address} was not back after {waited}; something must restart it"
                )
            time.sleep(_BRIEF_SECONDS)


def answers(server: Server) -> bool:
    probes = asyncio.run(probe_server(server.grpc, server.http, _PROBE_SECONDS))
    return any(each.ok for each in probes)
