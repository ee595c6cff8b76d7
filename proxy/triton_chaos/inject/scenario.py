"""Scenario files: a seed, faults for the whole run, and timed phases. See docs/faults.md."""

import itertools
import logging
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from triton_chaos.core import units
from triton_chaos.core.datafile import load_file
from triton_chaos.core.errors import InputError, RunError
from triton_chaos.core.fields import Many, Mistake, Section, Time, from_text
from triton_chaos.core.text import printable
from triton_chaos.inject.catalogue import find_fault
from triton_chaos.inject.injector import MOST_FAULTS, Injector
from triton_chaos.inject.params import FLAG
from triton_chaos.inject.spec import FaultSpec, normal_name

log = logging.getLogger(__name__)
VERSION = 1
_SHORTEST_PHASE = 0.001
_LONGEST_PHASE = 365 * 24 * 3600.0


def _from_keys(name: str, given: Mapping[str, Any], *below: str) -> FaultSpec:
    try:
        fault = find_fault(normal_name(name))
    except InputError as error:
        raise Mistake(error, "name") from None
    params = {**fault.params(), **fault.selectors}
    for key, text in given.items():
        if not isinstance(text, str):
            raise Mistake(f"{fault.name}: {key} needs a single value", *below, key)
        try:
            if normal_name(key) not in params:
                FaultSpec(fault, {key: text})  # Raises, with the nearest key.
            params[normal_name(key)].parse(text)
        except ValueError as error:
            cause = f"{fault.name}: {key}: {error}" if normal_name(key) in params else error
            raise Mistake(cause, *below, key) from None
    return FaultSpec(fault, given)


def _from_spec(text: str) -> FaultSpec:
    if "=" in text.partition(":")[0]:
        raise InputError(f"{text!r} is not NAME:KEY=VALUE. Inside [...], a spec with a comma needs quotes")
    return FaultSpec.parse(text)


def _from_entry(entry: str | dict[str, Any]) -> FaultSpec:
    if isinstance(entry, str):
        return _from_spec(entry)
    name_key = next((key for key in entry if normal_name(key) == "name"), None)
    if name_key is not None and isinstance(entry[name_key], str):
        return _from_keys(entry[name_key], {key: each for key, each in entry.items() if key != name_key})
    if name_key is not None or len(entry) != 1:
        raise InputError("a fault needs a name, as in `name: cancel`")
    # With a space after its colon, YAML reads a spec as a mapping.
    ((name, rest),) = entry.items()
    if isinstance(rest, list):
        raise Mistake("expected keys with values or a single value, found a list", name)
    return _from_keys(name, rest, name) if isinstance(rest, dict) else _from_spec(f"{name}:{rest or ''}")


def _canonical(entry: object) -> str:
    try:
        if entry is None:
            raise InputError("this entry is empty")
        if not isinstance(entry, str | dict):
            raise InputError("expected keys with values or a single value, found a list")
        return str(_from_entry(entry))
    except InputError as error:
        raise Mistake(error) from None


def _rounds(text: str) -> float:
    word = text.strip().lower()
    try:
        if word.isalpha():
            return math.inf if word == "forever" or FLAG.parse(word) else 1
        return units.parse_count(text)
    except InputError:
        raise InputError(f"{text!r} is neither a count nor `forever`") from None


FaultEntry = Annotated[str, BeforeValidator(_canonical)]


class _Part(Section):
    model_config = ConfigDict(str_strip_whitespace=True)
    faults: Many[FaultEntry] = Field(default=[], max_length=MOST_FAULTS)

    @property
    def specs(self) -> list[FaultSpec]:
        return [FaultSpec.parse(each) for each in self.faults]


class Phase(_Part):
    name: str | None = None
    duration: Time

    @field_validator("duration")
    @classmethod
    def _bounded(cls, duration: float) -> float:
        if not _SHORTEST_PHASE <= duration <= _LONGEST_PHASE and duration != math.inf:
            raise ValueError("a phase lasts from 1ms to 8760h, or forever")
        return duration


class Scenario(_Part):
    version: int = VERSION
    description: str | None = None
    seed: int | None = None
    phases: Many[Phase] = []
    repeat: Annotated[float, from_text(_rounds)] = Field(default=1, ge=1)
    """How many times the phases run."""

    @model_validator(mode="after")
    def _playable(self) -> "Scenario":
        if self.repeat > 1 and not self.phases:
            raise Mistake("repeat needs phases", "repeat")
        for index, phase in enumerate(self.phases):
            if math.isinf(phase.duration) and (self.repeat > 1 or index + 1 < len(self.phases)):
                cause = "only the last phase can last forever, and only without repeat"
                raise Mistake(cause, "phases", index, "duration")
            if len(self.faults) + len(phase.faults) > MOST_FAULTS:
                raise Mistake(f"at most {MOST_FAULTS} faults can be armed at once", "phases", index)
        return self

    def play(self, injector: Injector) -> None:
        """Arms the faults and the first phase now. The injector's clock brings on the rest."""
        injector.admit(spec for phase in self.phases for spec in phase.specs)
        injector.change([], self.specs)
        steps = [
            (phase.name or str(number), phase.duration, phase.specs)
            for number, phase in enumerate(self.phases, 1)
        ]
        rounds = (
            itertools.repeat(steps) if math.isinf(self.repeat) else itertools.repeat(steps, int(self.repeat))
        )
        _Player(injector, itertools.chain.from_iterable(rounds)).next_phase()

    def canonical(self) -> dict[str, object]:
        """The same for all files that mean the same."""
        phases = [
            _filled(name=phase.name, duration=units.format_time(phase.duration), faults=phase.faults)
            for phase in self.phases
        ]
        repeat = "forever" if math.isinf(self.repeat) else int(self.repeat)
        return _filled(
            version=VERSION,
            description=self.description,
            seed=self.seed,
            faults=self.faults,
            phases=phases,
            repeat=None if repeat == 1 else repeat,
        )

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.canonical(), sort_keys=False, allow_unicode=True, width=math.inf)


def _filled(**values: object) -> dict[str, object]:
    return {key: value for key, value in values.items() if value not in (None, [])}


class _Player:
    def __init__(self, injector: Injector, steps: Iterator[tuple[str, float, list[FaultSpec]]]) -> None:
        self._injector = injector
        self._steps = steps
        self._armed: list[int] = []
        self._due = injector.runtime.now

    def next_phase(self) -> None:
        name, duration, specs = next(self._steps, (None, math.inf, []))
        if name is not None:
            log.info("phase %s begins", printable(name))
        try:
            self._armed = [fault.id for fault in self._injector.change(self._armed, specs)]
        except InputError as error:
            log.error("phase %s runs without its faults: %s", printable(str(name)), error)
            self._injector.change(self._armed, [])
        if duration < math.inf:
            # A late timer does not shift the later phases, but no phase is skipped to catch up.
            runtime = self._injector.runtime
            self._due = self._due + duration if self._due + duration > runtime.now else runtime.now + duration
            runtime.at(self._due, self.next_phase)


def load_scenario(path: Path) -> Scenario:
    return load_file(path, Scenario, version=VERSION)


def write_scenario(
    path: Path, specs: Iterable[FaultSpec | str], seed: int | None, description: str | None = None
) -> None:
    """Writes a scenario that arms these faults for the whole run."""
    scenario = Scenario(faults=[str(spec) for spec in specs], seed=seed, description=description)
    try:
        path.write_text(scenario.to_yaml(), encoding="utf-8")
    except OSError as error:
        raise RunError(printable(f"cannot write {path}: {error.strerror}")) from None
