"""When each model and endpoint last did any work, from the relay's tallies. No I/O, and no clock of its own.

An error is no progress: the front end refuses bad input, and ends calls at their deadline, while a model hangs.
"""

from dataclasses import dataclass

from triton_chaos.wire.calls import OTHER_MODELS, Tallies
from triton_chaos.wire.kserve import Endpoint


@dataclass
class _Seen:
    requests: int = 0
    errors: int = 0
    results: int = 0
    unanswered_since: float | None = None


class Progress:
    def __init__(self, tallies: Tallies) -> None:
        self._tallies = tallies
        self._seen: dict[tuple[Endpoint, str | None], _Seen] = {}
        self.of_model: dict[str | None, float] = {}
        self.of_endpoint: dict[Endpoint, float] = {}
        self.asked: dict[str | None, int] = {}
        """Requests so far, by model."""

    def update(self) -> None:
        self.asked = {}
        for (endpoint, model), tally in self._tallies.items():
            seen = self._seen.setdefault((endpoint, model), _Seen())
            # A unary error is no message, and so was never counted as a response.
            results = tally.responses - (0 if endpoint == "unary" else tally.errors)
            if results > seen.results:
                self.of_model[model] = max(self.of_model.get(model, 0.0), tally.answered_at)
                self.of_endpoint[endpoint] = max(self.of_endpoint.get(endpoint, 0.0), tally.answered_at)
                seen.unanswered_since = tally.asked_at if tally.asked_at > tally.answered_at else None
            elif tally.requests - seen.requests > tally.errors - seen.errors:
                if seen.unanswered_since is None:
                    seen.unanswered_since = tally.asked_at
            elif tally.errors > seen.errors and tally.errors + results >= tally.requests:
                seen.unanswered_since = None
            seen.requests, seen.errors, seen.results = tally.requests, tally.errors, results
            self.asked[model] = self.asked.get(model, 0) + tally.requests

    def last(self, model: str | None) -> float:
        """When that model last produced a result."""
        return self.of_model.get(model if model in self.asked else OTHER_MODELS, float("-inf"))

    def unanswered(self, before: float) -> dict[tuple[Endpoint, str | None], float]:
        """What was asked before that time and has produced nothing since, be the calls open or cancelled."""
        return {
            key: seen.unanswered_since
            for key, seen in self._seen.items()
            if seen.unanswered_since is not None and seen.unanswered_since <= before
        }

    def settle(self, key: tuple[Endpoint, str | None]) -> None:
        """That silence has been looked into. Only a new request starts another."""
        self._seen[key].unanswered_since = None
