"""What a hunt found and tried. It is saved as hunt.json, and the results of shards add up."""

import shlex
from collections import Counter
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError, model_validator

from triton_chaos.core.errors import InputError
from triton_chaos.core.findings import Answer, Finding
from triton_chaos.core.masking import safe_json
from triton_chaos.experiment.experiment import Experiment, fault_names

RESULT_FILE = "hunt.json"
CASE = "{case}"
"""Stands for the case file in `HuntFinding.rerun`, since a finding's folder may move."""
SUSPECTED = "wrong_answer"
"""The kind that, as advice, is a failure for which the evidence was too thin."""
_VERSION = 1


class Part(BaseModel):
    """k of n, with only some of a finding's faults."""

    reproduced: int
    trials: int


class HuntFinding(BaseModel):
    """One bug, with the smallest experiment that shows it."""

    kind: str
    bug: str = ""
    model: str | None = None
    message: str
    signatures: dict[str, int] = Field(min_length=1)
    """The first is the finding's own."""
    traffic: str
    faults: list[str]
    clients: int
    """Connections, or copies of the recording or the command."""
    shrunk: bool
    """False if shrinking was cut short."""
    trials: int = Field(ge=0)
    reproduced: int = Field(ge=0)
    control_trials: int
    control_reproduced: int
    parts: dict[str, Part] = {}
    median_calls: float | None = None
    found_after: float
    settled_after: float
    name: str = Field(pattern=r"^\w[\w.-]*$")
    """Of its folder."""
    rerun: list[str]
    """The arguments of triton-chaos-proxy that run it again."""

    @property
    def signature(self) -> str:
        return next(iter(self.signatures))

    @property
    def scenario(self) -> tuple[str, frozenset[str]]:
        return self.traffic, fault_names(self.faults)

    @property
    def sure(self) -> bool:
        return self.reproduced >= 0.9 * self.trials > 0

    @property
    def cause(self) -> str:
        return f"{' + '.join(self.faults) or 'no fault'} on {self.traffic}"

    @property
    def counts(self) -> str:
        control = [f"control {self.control_reproduced} of {self.control_trials}"] if self.faults else []
        parts = [
            f"{name.replace('_', ' ')} {each.reproduced} of {each.trials}"
            for name, each in self.parts.items()
        ]
        return ", ".join([f"reproduced {self.reproduced} of {self.trials}", *parts, *control])

    def files(self, out: Path) -> dict[str, Path]:
        folder = out / self.name
        return {
            "scenario": folder / "scenario.yaml",
            "case": folder / "case.yaml",
            "recording": folder / "recording",
            "report": folder / "report.html",
            "server_log": folder / "server.log",
            "test": folder / f"test_{self.name.replace('-', '_').replace('.', '_')}.py",
        }

    def command(self, out: Path) -> str:
        case = str(self.files(out)["case"])
        return shlex.join(["triton-chaos-proxy", *(case if word == CASE else word for word in self.rerun)])

    def to_json(self, out: Path) -> dict[str, Any]:
        files = {name: str(path) if path.exists() else None for name, path in self.files(out).items()}
        return {"signature": self.signature, **self.model_dump(), **files, "command": self.command(out)}

    @model_validator(mode="after")
    def _has_a_bug(self) -> "HuntFinding":
        self.bug = self.bug or self.signature
        return self


class Advice(BaseModel):
    """A finding that fails nothing, as it was first seen."""

    kind: str
    model: str | None
    message: str
    signature: str
    traffic: str
    faults: list[str]

    @classmethod
    def of(cls, found: Finding, experiment: Experiment) -> "Advice":
        told = {name: getattr(found, name) for name in ("kind", "model", "message", "signature")}
        return cls(**told, traffic=experiment.traffic, faults=list(experiment.faults))


class Tried(BaseModel):
    """What the search did with one fault."""

    trials: int = 0
    """In which it was armed."""
    fired: int = 0
    """The connections, calls or requests that it acted on."""


class Checked(BaseModel):
    """What one check said of the search's trials that had no failure."""

    passed: int = 0
    unknown: int = 0


class HuntResult(BaseModel):
    version: int = Field(default=_VERSION, le=_VERSION)
    seed: int
    shards: list[str] = ["0/1"]
    triton: str | None = None
    triton_core: str | None = None
    seconds: float = 0.0
    faulted_seconds: float = 0.0
    trials: int = 0
    """With faults."""
    controls: int = 0
    ended: str = "running"
    """`running`, `budget`, `exhausted`, `max_findings`, `interrupted`, `error` or `merged`."""
    findings: list[HuntFinding] = []
    unconfirmed: list[HuntFinding] = []
    """Failures that came once, and not again, or for which no time was left."""
    advice: list[Advice] = []
    traffic: dict[str, int] = {}
    """The trials of the search on each, in which a fault fired."""
    faults: dict[str, Tried] = {}
    checks: dict[str, Checked] = {}
    unseen: dict[str, str] = {}
    """By check and model: why it could not tell. Empty once it has passed that model."""
    planned: int = 0
    covered: int = 0
    """Pairs of traffic and a fault's variant: how many there are, and how many were tried."""
    sites: int = 0
    sites_paused: int = 0
    """Likewise for the places in the server that the traffic passed."""
    notes: list[str] = []
    problems: list[str] = []
    """Why finding nothing does not count as a pass."""

    @property
    def suspected(self) -> list[Advice]:
        confirmed = {each.model for each in self.findings if each.kind == SUSPECTED}
        return [each for each in self.advice if each.kind == SUSPECTED and each.model not in confirmed]

    @property
    def doubts(self) -> list[str]:
        doubts = self.problems + [
            f"an unconfirmed {each.kind} under {each.cause} ({each.counts})" for each in self.unconfirmed
        ]
        doubts += dict.fromkeys(f"a suspected {each.kind} on {each.traffic}" for each in self.suspected)
        doubts += [reason for reason in self.unseen.values() if reason]
        return doubts + ([] if self.findings else self._gaps())

    def _gaps(self) -> list[str]:
        """A pass needs every fault tried, and one to fire on every model. One shard of several does only its share."""
        if not any(self.traffic.values()):
            return ["no fault fired on any traffic"]
        if self.ended != "merged" and self.shards != ["0/1"]:
            return []
        models: Counter[str] = Counter()
        for label, count in self.traffic.items():
            models[model_of(label)] += count
        untried = [name for name, each in self.faults.items() if not each.trials]
        gaps = [f"no fault fired on {model}" for model, count in models.items() if not count]
        return gaps + [
            f"{len(untried)} of {len(self.faults)} faults were not tried; give more --budget"
        ] * bool(untried)

    @property
    def verdict(self) -> str:
        cut_short = self.ended in ("running", "interrupted")
        return "failed" if self.findings else "unknown" if self.doubts or cut_short else "passed"

    @property
    def exit_status(self) -> int:
        if self.ended == "interrupted" and not self.findings:
            return 130
        return {"failed": 1, "unknown": 3, "passed": 0}[self.verdict]

    def take_advice(self, advice: Advice) -> None:
        if all((each.signature, each.traffic) != (advice.signature, advice.traffic) for each in self.advice):
            self.advice.append(advice)

    def take_answer(self, answer: Answer, traffic: str) -> None:
        checked, passed = self.checks.setdefault(answer.check, Checked()), answer.verdict == "passed"
        checked.passed, checked.unknown = checked.passed + passed, checked.unknown + (not passed)
        self.take_unseen(
            f"{answer.check} on {model_of(traffic)}", "" if passed else f"{answer.check}: {answer.reason}"
        )

    def take_unseen(self, subject: str, reason: str) -> None:
        self.unseen[subject] = self.unseen.get(subject, reason) and reason

    def to_json(self, out: Path) -> str:
        listed = {
            name: [each.to_json(out) for each in getattr(self, name)] for name in ("findings", "unconfirmed")
        }
        told = {"verdict": self.verdict, "doubts": self.doubts, "folder": str(out)}
        return safe_json(self.model_dump() | listed | told)


def model_of(traffic: str) -> str:
    return traffic.rpartition(" over ")[0] or traffic


def add_finding(findings: list[HuntFinding], new: HuntFinding) -> HuntFinding | None:
    """Of two of the same bug the surer or smaller stays, with the signatures of both. Returns the other."""
    for index, old in enumerate(findings):
        if old.bug == new.bug:
            kept, dropped = sorted([old, new], key=_size)
            signatures = Counter(kept.signatures)
            signatures.update(dropped.signatures)
            findings[index] = kept.model_copy(update={"signatures": dict(signatures)})
            return dropped
    findings.append(new)
    return None


def _size(found: HuntFinding) -> tuple[bool, bool, int, float]:
    return not found.sure, not found.shrunk, found.clients, -found.reproduced / max(found.trials, 1)


def load_result(path: Path) -> HuntResult:
    try:
        return HuntResult.model_validate_json(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the file"
        raise InputError(f"{path} is not a result that this release reads: {where}: {first['msg']}") from None
