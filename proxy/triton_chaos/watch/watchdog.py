"""Watches the server while the proxy runs, and reports what went wrong with it.

- It is not on the relay's path. It looks at the relay's state a few times per `stall_after`.
- While calls are answered, it sends the server nothing but the reads of a `metrics_url` that the user gave.
- Traffic only raises a suspicion. Probes then tell a lost server from a dead endpoint from a stuck model, and
  the traffic is looked at again before anything is reported.
- The judging is in traffic.py, verdicts.py and growth.py, without I/O.
"""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import logging
import math
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Any

from triton_chaos.errors import RunError
from triton_chaos.findings import Finding
from triton_chaos.watch.evidence import ENDPOINTS, Asked
from triton_chaos.watch.growth import Memory, Queues
from triton_chaos.watch.life import TICK, Life
from triton_chaos.watch.options import Target, Watch
from triton_chaos.watch.prober import Prober
from triton_chaos.watch.traffic import Survey, Traffic
from triton_chaos.watch.verdicts import Verdicts, with_evidence
from triton_chaos.wire.calls import OTHER_MODELS
from triton_chaos.wire.connection import Connection
from triton_chaos.wire.runtime import Runtime

if TYPE_CHECKING:
    from triton_chaos.watch.probe import Probe

log = logging.getLogger(__name__)

_SECOND_LOOK_SECONDS = 0.1
_MOST_MODELS_ASKED = 8
_LOSS_PAUSE = 0.25


class Watchdog:
    """Runs on the proxy's event loop."""

    def __init__(
        self,
        runtime: Runtime,
        target: Target,
        options: Watch,
        report: Callable[[Finding], None],
        note: Callable[[str, dict[str, Any]], None],
    ) -> None:
        self._runtime, self._target, self._options, self._report = runtime, target, options, report
        self._traffic = Traffic(runtime, options)
        self._verdicts = Verdicts(self._traffic)
        self._prober = Prober(target, self._traffic.progress)
        self._life = Life(runtime, target, options, report, note, self._begin_run)
        self._interval = _between(0.02, min(options.stall_after, options.runaway_after) / 5, 1.0)
        self._probes_models = bool(target.server) if options.probe_models is None else options.probe_models
        self._examining = asyncio.Lock()
        self._hung_up = asyncio.Event()
        self._calls_were_cut = False
        self._metrics_trouble = False
        self._tasks: list[asyncio.Task[None]] = []
        self._first_pid = target.server.pid if target.server else None
        self._begin_run()

    def start(self) -> None:
        """Begins to watch."""
        self._runtime.on_close.append(self._closing)
        chores = [(self._patrol, self._interval), (self._sample_queues, self._interval)]
        if self._target.server or self._options.server_log:
            chores.append((self._life.look, TICK))
        if self._target.server or self._options.server_pid:
            chores.append((self._sample_memory, _between(0.25, self._options.stall_after / 5, 5.0)))
        chores.append((self._await_loss, _LOSS_PAUSE))
        self._tasks = [asyncio.create_task(_repeat(*chore)) for chore in chores]

    async def check(self) -> None:
        """Looks now, and returns once all that is wrong has been reported."""
        await self._life.conclude()
        if not (self._life.down and self._target.server):
            async with self._examining:
                await self._examine(await self._survey(), unanswered_before=math.inf)
        await self._life.conclude()

    async def stop(self) -> None:
        """Reports a death that has already happened, and probes no further."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if self._hung_up.is_set():
            await self._confirm_loss()
        await self._life.conclude()
        self._life.log.close()
        with contextlib.suppress(ValueError):
            self._runtime.on_close.remove(self._closing)

    def _begin_run(self) -> None:
        self._verdicts.forget()
        self._traffic.start_over(self._runtime.clock())
        self._queues = Queues(self._options.stall_after)
        self._memory = Memory(self._options.memory_growth, self._options.stall_after)
        self._calls_wait = self._was_up = False

    # A server that goes away.

    def _closing(self, connection: Connection) -> None:
        if connection.server_lost is None:
            # A client that gives up over HTTP takes the blocker's name with it.
            for call in connection.calls.values():
                if call.endpoint and call.request and not (call.request.responses or call.request.withheld):
                    self._traffic.saw(Asked(call, call.request))
            return
        self._life.cut_off(connection)
        self._calls_were_cut = self._calls_were_cut or bool(connection.calls)
        if connection.calls or connection.protocol == "grpc" or connection.relay is None:
            self._hung_up.set()

    async def _await_loss(self) -> None:
        await self._hung_up.wait()
        await asyncio.sleep(TICK)  # A dying process closes its sockets one by one.
        await self._confirm_loss()
        self._hung_up.clear()

    async def _confirm_loss(self) -> None:
        cut, self._calls_were_cut = self._calls_were_cut, False
        await self._life.look()
        if self._life.down or not (cut or self._has_been_up()):
            return
        # Behind a port that is forwarded, as to a container, a dead server still accepts.
        if not await self._prober.accepts() or (cut and self._all_refused(await self._prober.endpoints(1.0))):
            await self._life.unreachable()

    def _has_been_up(self) -> bool:
        began = self._life.began
        return self._was_up or any(each.answered_at > began for each in self._runtime.tallies.values())

    def _all_refused(self, probes: list[Probe]) -> bool:
        """Where a probe could have got through: it may not trust a certificate that the relay accepts."""
        plain = not (self._target.grpc_tls or self._target.http_tls)
        could = self._prober.has_answered or (plain and bool(self._traffic.progress.of_endpoint))
        return could and all(probe.outcome == "unreachable" for probe in probes)

    # A server that hangs.

    async def _survey(self) -> Survey:
        survey = Survey(self._runtime.clock())
        for _ in self._traffic.survey(survey):
            await asyncio.sleep(0)
        self._verdicts.notice_recoveries(survey)
        return survey

    async def _patrol(self) -> None:
        async with self._examining:
            survey, progress = await self._survey(), self._traffic.progress
            if not self._target.server and max(progress.of_endpoint.values(), default=0) > self._life.down_at:
                self._life.revive()
            if self._life.in_doubt:
                return
            self._tell(self._verdicts.runaways(survey))
            patience = self._options.stall_after
            self._calls_wait = bool(survey.unanswered or progress.unanswered(survey.now - patience / 2))
            if self._verdicts.has_suspects(survey) or survey.unsure or self._silences(survey.now - patience):
                await self._examine(survey, unanswered_before=survey.now - patience)
            for model in survey.unanswered:
                if self._queues.stands_still(model) and self._may_be_stuck(model, survey.now - patience):
                    self._tell([self._verdicts.stuck_model(model, survey, [], "its queue stands still")])

    async def _examine(self, survey: Survey, *, unanswered_before: float) -> None:
        began, silences = self._life.began, self._silences(unanswered_before)
        probes = await self._probe_endpoints()
        if not any(probe.outcome != "unreachable" for probe in probes):
            asked = unanswered_before == math.inf
            if (asked or self._has_been_up()) and (
                self._all_refused(probes) or not await self._prober.accepts()
            ):
                await self._life.unreachable()
        elif self._life.down and not self._target.server and any(probe.ok for probe in probes):
            self._life.revive()
        if not self._life.in_doubt:
            for model in list(survey.unsure)[:_MOST_MODELS_ASKED]:
                self._traffic.learn(model, decoupled=await self._prober.is_decoupled(model) is not False)
            if self._verdicts.has_suspects(survey):
                await asyncio.sleep(_SECOND_LOOK_SECONDS)
        await self._life.look()
        survey = await self._survey()
        if not self._life.in_doubt and self._life.began == began:
            self._tell(self._verdicts.endpoints(probes, survey))
            self._tell(self._verdicts.hangs(await self._survey(), probes))
            await self._probe_models(silences, probes)
        for key in silences:
            self._traffic.progress.settle(key)

    async def _probe_endpoints(self) -> list[Probe]:
        """An endpoint is dead only if it also misses a second, longer chance."""
        patience = self._options.stall_after
        probes = await self._prober.endpoints(_between(0.5, patience / 2, 2.0))
        late = {probe.endpoint for probe in probes if probe.outcome == "timeout"}
        await self._life.look()
        if not self._life.in_doubt and late - {"ready"} - self._verdicts.dead_endpoints:
            probes = await self._prober.endpoints(_between(2.0, patience, 10.0))
            if all(probe.outcome != "timeout" for probe in probes):
                self._traffic.excuse(self._runtime.clock())
        self._was_up = self._was_up or any(probe.ok for probe in probes)
        return probes

    def _silences(self, before: float) -> dict[Any, float]:
        """The endpoints and models that have been asked in vain, for no reason that is known yet."""
        dead = self._verdicts.dead_endpoints
        return {
            (endpoint, model): since
            for (endpoint, model), since in self._traffic.progress.unanswered(before).items()
            if ENDPOINTS[endpoint] not in dead and not self._verdicts.given("stuck_model", model)
        }

    def _may_be_stuck(self, model: str | None, since: float) -> bool:
        explained = self._verdicts.dead_endpoints or self._verdicts.given("stuck_model", model)
        return not (explained or self._life.in_doubt) and self._traffic.progress.last(model) < since

    async def _probe_models(self, silences: dict[Any, float], probes: list[Probe]) -> None:
        """Runs the models whose calls were all cancelled, or may have finished without a word."""
        if not self._probes_models or not any(each.endpoint == "grpc_stream" and each.ok for each in probes):
            return
        models = {model: since for (_, model), since in silences.items() if model not in (None, OTHER_MODELS)}
        began = self._life.began

        async def probe(model: str, since: float) -> None:
            if self._may_be_stuck(model, since) and await self._prober.is_stuck(
                model, self._options.stall_after
            ):
                await self._life.look()
                survey = await self._survey()
                if self._may_be_stuck(model, since) and self._life.began == began:
                    self._tell(
                        [self._verdicts.stuck_model(model, survey, probes, "it did not answer a probe")]
                    )

        await asyncio.gather(*(probe(*each) for each in list(models.items())[:_MOST_MODELS_ASKED]))

    def _tell(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            if finding.kind == "stuck_model":
                count = self._life.log.pending.result()
                in_log = None
                if count.entered:
                    in_log = dataclasses.asdict(count) | {
                        "by_model": {k or "": n for k, n in count.by_model.items()}
                    }
                finding = with_evidence(
                    finding, pending=self._queues.pending(finding.model), pending_in_log=in_log
                )
            self._report(finding)

    # A server that grows.

    async def _sample_queues(self) -> None:
        server, queues = self._target.server, self._queues
        url = self._options.metrics_url or (server.metrics_url if server and self._calls_wait else None)
        if url is None or self._life.in_doubt:
            queues.forget()
            return
        try:
            sample = await self._prober.queues(url)
        except RunError as error:
            if self._options.metrics_url and not self._metrics_trouble:
                log.warning("%s", error)
            self._metrics_trouble = True
            queues.forget()
        else:
            self._metrics_trouble = False
            self._tell(queues.sample(sample, self._runtime.clock(), self._traffic.progress.last))

    async def _sample_memory(self) -> None:
        server, memory = self._target.server, self._memory
        pid = self._options.server_pid or (server.pid if server else None)
        # A server that is starting grows as it loads its models.
        if pid and (not server or self._has_been_up() or pid == self._first_pid) and not self._life.in_doubt:
            if size := await self._prober.memory(pid):
                self._tell(memory.sample(size, self._runtime.clock()))


async def _repeat(chore: Callable[[], Awaitable[None]], pause: float) -> None:
    while True:
        try:
            await chore()
        except Exception:
            log.exception("a bug in the watchdog")
            await asyncio.sleep(10)
        await asyncio.sleep(pause)


def _between(least: float, value: float, most: float) -> float:
    return max(least, min(value, most))
