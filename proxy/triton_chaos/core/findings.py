"""What checks say about the server under test, and how grave each kind of finding is."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Gravity = Literal["crash", "hang", "failure", "advice"]
GRAVITIES: tuple[Gravity, ...] = ("crash", "hang", "failure", "advice")
"""The gravest first. All but advice fail a test, a trial or a command. After the first two, traffic stops."""


class Kind(NamedTuple):
    gravity: Gravity
    meaning: str
    symptom_of: tuple[str, ...] = ()
    """The kinds that explain it, if one of them is found beside it."""


KINDS: dict[str, Kind] = {
    "crash": Kind("crash", "A Triton that was started here has died"),
    "upstream_lost": Kind("crash", "Any other server takes no more connections, or logged a fatal signal"),
    "stuck_endpoint": Kind("hang", "Unary gRPC, streaming gRPC or HTTP does not answer a probe"),
    "stuck_model": Kind("hang", "A model has stopped answering"),
    "stuck_stream": Kind("hang", "A call that owes more neither goes on nor ends", ("unfinished_request",)),
    "runaway_request": Kind("hang", "One request is still producing past a limit"),
    "pending_growth": Kind(
        "failure",
        "A model's queue keeps growing, stands still, or holds much work for nobody",
        ("stuck_endpoint", "stuck_model", "stuck_stream", "runaway_request"),
    ),
    "memory_growth": Kind("failure", "The server and its child processes have outgrown a limit"),
    "server_error": Kind(
        "failure", "Triton logged an internal error, a backend died, or a model turned not ready"
    ),
    "wrong_answer": Kind("failure", "A call that no fault touched gets a wrong answer, or keeps failing"),
    "unfinished_request": Kind("failure", "A request has no final flag, or two, or responses after it"),
    "leak": Kind("failure", "The server or a backend keeps something for each call that was cut short"),
    "unclean_shutdown": Kind("failure", "Asked to shut down, the server gave up waiting, or failed"),
    "stuck_unload": Kind("failure", "A model does not finish unloading"),
    "ignored_cancel": Kind("advice", "A model goes on working for a request that was cancelled"),
}
"""The one registry of kinds. A check that brings a kind of its own adds it here when it is loaded."""


@dataclass(frozen=True)
class Finding:
    """One thing that went wrong, with evidence that can be written as JSON."""

    kind: str
    message: str
    model: str | None = None
    evidence: dict[str, Any] = field(default_factory=dict)
    t: float = 0.0
    """Seconds since the proxy started."""
    advice: bool = False
    """Whether it is only worth knowing, and fails nothing."""

    @property
    def gravity(self) -> Gravity:
        """A kind of advice is a failure where the user asked for that, and so is a kind that is not known."""
        if self.advice:
            return "advice"
        usual = KINDS[self.kind].gravity if self.kind in KINDS else "failure"
        return "failure" if usual == "advice" else usual

    @property
    def fatal(self) -> bool:
        """Whether more traffic would only bury the evidence, or exhaust the machine."""
        return self.gravity in ("crash", "hang") or self.kind == "memory_growth"

    @property
    def symptom_of(self) -> tuple[str, ...]:
        return KINDS[self.kind].symptom_of if self.kind in KINDS else ()

    @property
    def signature(self) -> str:
        """Free of addresses, ids and times."""
        return str(self.evidence.get("signature") or self.kind)

    @property
    def bug(self) -> str:
        """The same for the same failure in every run."""
        return str(self.evidence.get("bug") or self.signature)


@dataclass(frozen=True)
class Answer:
    """What one check says of a whole run.

    `unknown` is "could not tell": there was something to judge, and `reason` says what was not seen.
    `idle` is for a run that gave the check nothing to judge, such as no cancellation.
    """

    check: str
    verdict: Literal["passed", "failed", "unknown", "idle"]
    reason: str = ""


def finding(kind: str, subject: str, message: str, model: str | None = None, **evidence: Any) -> Finding:
    """`subject` is what tells it from others of its kind, in words that are the same in every run."""
    advice = evidence.pop("advice", False)
    return Finding(kind, message, model, {"signature": f"{kind}: {subject}", **evidence}, advice=advice)


def failures(findings: Iterable[Finding]) -> list[Finding]:
    """All but advice, the gravest first. A crash outranks a hang, since a dying server also stops answering."""
    return sorted(
        (each for each in findings if not each.advice), key=lambda each: GRAVITIES.index(each.gravity)
    )


def causes(findings: Iterable[Finding]) -> list[Finding]:
    """The failures that are not mere symptoms of another."""
    failed = failures(findings)
    return [each for each in failed if all(other.kind not in each.symptom_of for other in failed)]
