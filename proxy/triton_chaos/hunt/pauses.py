"""Finds the place in the server at which a pause makes a race sure.

- One trial pauses at many sites, one after another, on one server. Pausing at all of them at once would hide the race.
- The sites that a trial passed steer the search: one that reached new ones is swept first, and those sites lead.
- The more seldom a site is passed, the longer its pause. A long one lets whole requests get ahead of the thread, but
  at a busy site it would only stop the traffic.
- The checks of a model's own work are left out, since a pause is the front end's affair.
- Damage may show only after its site has had its turn. So a crash blames the last few sites, and one is taken only
  if it alone crashes a fresh server again and again: at first in very short trials, and then in ever longer ones.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from triton_chaos.experiment.experiment import Experiment
from triton_chaos.experiment.outcome import Outcome
from triton_chaos.inject.spec import FaultSpec
from triton_chaos.lab.pause.sites import Site

PAUSE = "pause"
AFTER_RESPONSES = "cancel:after=1..3"
_TRIAL_SECONDS = 5.0
_LEAST_TURN, _MOST_TURN = 0.3, 1.5
_ALONE_SECONDS = 2.0
_LENGTHS = ((150, "30ms"), (500, "10ms"))
"""Of a pause, by the most passes a second. Busier sites get the fault's default."""
_OF_MODELS = ("ignored_cancel", "leak", "unfinished_request", "wrong_answer")
_LEAD_IN = 0.5
"""The faults are armed before the clients start."""
_STRAY = 20
"""A site that not one in so many requests passes is most likely a probe's."""
_BLAMED = 3
_IN_A_ROW = 2


def is_pause(spec: str) -> bool:
    return spec.partition(":")[0] == PAUSE


class Sweep:
    """The sites still to try under one experiment's traffic and faults."""

    def __init__(
        self, experiment: Experiment, rates: dict[Site, float], latency: float, novelty: int
    ) -> None:
        """`rates` are passes a second. A site's turn lasts as long as a request, to meet every phase of one."""
        self.experiment, self._rates = experiment, rates
        self.sites = deque(rates)
        self.done: list[Site] = []
        self.novelty = novelty
        """How many sites no earlier trial had passed."""
        self._turn = round(min(max(1.2 * latency, _LEAST_TURN), _MOST_TURN), 2)
        self._alone_seconds = max(_ALONE_SECONDS, 5 * self._turn)

    def step(self, run: Callable[[Experiment], Outcome], is_news: Callable[[Outcome], bool]) -> Outcome:
        """Runs the next sites. After a crash that `is_news`, gives a trial with the one site to blame, if any is."""
        sites = list(self.sites)[: max(1, int(_TRIAL_SECONDS / self._turn))]
        turns = [
            self._pause(
                site, site.name, start=f"{_LEAD_IN + number * self._turn:.2f}s", **{"for": f"{self._turn}s"}
            )
            for number, site in enumerate(sites)
        ]
        outcome = run(self._with(turns, _LEAD_IN + len(sites) * self._turn))
        had = len(sites)
        if outcome.failures:
            had = min(max(1, int((outcome.failures[0].t - _LEAD_IN) / self._turn) + 1), had)
        for _ in range(had):
            self.done.append(self.sites.popleft())
        if outcome.verdict == "crash" and is_news(outcome):
            hit = [site for site, spec in zip(sites[:had], turns, strict=False) if spec in outcome.fired]
            for site in reversed(hit[-_BLAMED:]):
                if sure := self._crashes_alone(site, run):
                    return sure
            self._alone_seconds += _ALONE_SECONDS / 2
        # No site is to blame, so what failed is taken for the doing of the other faults.
        own = len(self.experiment.faults)
        return replace(outcome, experiment=self.experiment, faults=outcome.faults[:own])

    def _crashes_alone(self, site: Site, run: Callable[[Experiment], Outcome]) -> Outcome | None:
        alone = self._with([self._pause(site, site.portable_name)], self._alone_seconds)
        for _ in range(_IN_A_ROW):
            if (outcome := run(alone)).verdict != "crash":
                return None
        return outcome

    def _with(self, pauses: list[str], seconds: float) -> Experiment:
        checks = self.experiment.checks
        checks = replace(checks, skip_checks=sorted({*checks.skip_checks, *_OF_MODELS} - {*checks.fail_on}))
        faults = (*self.experiment.faults, *pauses)
        return replace(self.experiment, faults=faults, seconds=seconds, checks=checks)

    def _pause(self, site: Site, name: str, **timing: str) -> str:
        lengths = (f",time={length}" for most, length in _LENGTHS if self._rates[site] <= most)
        keys = next(lengths, "") + "".join(f",{key}={value}" for key, value in timing.items())
        return str(FaultSpec.parse(f"{PAUSE}:site={name}{keys}"))


class Sweeps:
    """The sweeps of one hunt."""

    def __init__(self) -> None:
        self._all: list[Sweep] = []
        self._passed: set[Site] = set()

    @property
    def traffic(self) -> set[str]:
        """That which has sites left."""
        return {each.experiment.traffic for each in self._all if each.sites}

    @property
    def coverage(self) -> tuple[int, int]:
        """How many sites have been passed, and how many paused at."""
        return len(self._passed), len({site for each in self._all for site in each.done})

    def learn(self, sites: Iterable[Site]) -> set[Site]:
        """Returns those that no earlier trial has passed."""
        new = set(sites) - self._passed
        self._passed |= new
        return new

    def plan(self, outcome: Outcome, latency: float) -> None:
        """A crash, and a fault that ends calls, earn a sweep of all their sites. Other faults, of their new ones."""
        experiment, specs = outcome.experiment, [FaultSpec.parse(each) for each in outcome.experiment.faults]
        if not outcome.fired or any(each.unit == "server" for each in specs):
            return
        new, seconds = self.learn(outcome.sites), max(outcome.ended - outcome.began, _LEAST_TURN)
        stray = {site for site, count in outcome.sites.items() if count * _STRAY < outcome.requests}
        order = sorted(outcome.sites, key=lambda site: (site in stray, site not in new, outcome.sites[site]))
        rates = {site: outcome.sites[site] / seconds for site in order}
        whole = outcome.verdict == "crash" or _ends_calls(experiment)
        if all(each.experiment != experiment for each in self._all):
            chosen = {site: rate for site, rate in rates.items() if whole or site in new}
            self._all.append(Sweep(experiment, chosen, latency, len(new)))
        if all(each.experiment.faults or each.experiment.traffic != experiment.traffic for each in self._all):
            self._all.append(Sweep(experiment.control, rates, latency, 0))

    def best(self, crashed: Sequence[Experiment]) -> Sweep:
        """First those that may make a crash sure. Cancellations that follow the responses do that best, since a
        pause shifts all that is timed by the clock."""
        traffic = {each.traffic for each in crashed}
        return max(
            (each for each in self._all if each.sites),
            key=lambda each: (
                each.experiment.traffic in traffic,
                each.experiment.faults == (AFTER_RESPONSES,),
                each.experiment in crashed,
                _ends_calls(each.experiment),
                each.novelty,
            ),
        )


def _ends_calls(experiment: Experiment) -> bool:
    return len(experiment.faults) == 1 and FaultSpec.parse(experiment.faults[0]).fault.ends_calls
