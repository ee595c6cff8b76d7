"""The experiments that a hunt tries, made from the faults' own definitions.

- Each subject opens with cancellations that are spread over the whole length of its requests. The first on gRPC
  streams then gets cancellations just after a response, while the server is still writing.
- Where there are many subjects, only each model's first does so before every fault has been dealt.
- Then, in each round, every variant that suits a subject's protocol is dealt once, into a hand of one to four.
  Until every fault has been dealt to some subject, those that have not come first, in hands of four, so that a short
  hunt tries each. Those on the wire lead, since they say most about a model.
- Between the later hands of the first round, each fault that ends calls goes alone, since others would hide it and
  cleaning up is where servers break.
- The first round plays the variants as they are written. Later ones scale, switch and thin them.
- Experiment number k depends on the seed and the subjects alone, so shards can share the numbers out.
- What the trials show only ever takes faults out of a hand.
"""

import contextlib
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any, NamedTuple

from triton_chaos.core.errors import InputError
from triton_chaos.experiment.experiment import Experiment, fault_names
from triton_chaos.hunt.pauses import AFTER_RESPONSES, PAUSE
from triton_chaos.hunt.result import model_of
from triton_chaos.inject.catalogue import all_faults, find_fault
from triton_chaos.inject.fault import BaseFault
from triton_chaos.inject.params import Range
from triton_chaos.inject.spec import FaultSpec, normal_name

_HAND_SIZES = (1, 2, 3, 3, 4, 4)
_FACTORS = (0.1, 0.3, 3, 10)
_SHARES = ("0.1", "0.3", "0.6")
_OPEN_AT_ONCE = 3
_STRIKES = 2
"""A variant that never fired in this many trials of a subject is not dealt to it again."""
_MOST_EMPTY_HANDS = 1000


class Shard(NamedTuple):
    number: int = 0
    total: int = 1

    @classmethod
    def parse(cls, text: str) -> "Shard":
        """`I/N`. Shard N is shard 0, so both 0 to N-1 and 1 to N cover everything."""
        match = re.fullmatch(r"\s*([0-9]{1,4})\s*/\s*([0-9]{1,4})\s*", text)
        if not match or not int(match[2]) or int(match[1]) > int(match[2]):
            raise InputError(f"{text!r} is not a shard I/N with I from 0 to N, such as 0/4")
        return cls(int(match[1]) % int(match[2]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


@dataclass(frozen=True)
class Subject:
    """Traffic to search: one model on one endpoint, a recording or a command."""

    choices: Sequence[Experiment]
    """Without faults. They differ in their requests."""
    protocols: frozenset[str]
    latency: float = 0.0
    """Seconds that a request usually takes."""
    multiplexed: bool = False

    @property
    def label(self) -> str:
        return self.choices[0].traffic


class FaultChoice(NamedTuple):
    """What a hunt may try."""

    variants: list[FaultSpec]
    aims: bool
    """Whether to add cancellations that fit each subject's pace."""
    pauses: bool
    """Whether to sweep the server's sites."""
    named: bool
    """Whether the user listed them."""


def choose_faults(only: Sequence[str], excluded: Sequence[str]) -> FaultChoice:
    """From `--fault` and `--exclude`. A bare name stands for that fault's own variants."""
    left_out = {find_fault(normal_name(name)).name for name in excluded}
    named = [text for text in only or all_faults() if normal_name(text.partition(":")[0]) not in left_out]
    bare = {normal_name(text) for text in named if ":" not in text}
    variants = [FaultSpec.parse(text) for text in named if ":" in text]
    for name in sorted(bare - {PAUSE}):
        variants += variants_of([find_fault(name)]) or [FaultSpec.parse(name)] * bool(only)
    if not variants:
        raise InputError("there is no fault to search; a pause is tried only beside another")
    return FaultChoice(variants, "cancel" in bare, PAUSE in bare, bool(only))


def variants_of(faults: Iterable[type[BaseFault]]) -> list[FaultSpec]:
    specs = []
    for fault in faults:
        if isinstance(fault.variants, str):
            raise InputError(f"{fault.name}: variants must be a tuple, such as ({fault.variants!r},)")
        for variant in fault.variants:
            try:
                specs.append(FaultSpec.parse(f"{fault.name}:{variant}"))
            except InputError as error:
                raise InputError(f"the variant {variant!r} is not valid: {error}") from None
    return specs


def changed(spec: FaultSpec, key: str, value: Any) -> FaultSpec | None:
    """The spec with this value, or with None without the key. None if the fault refuses that."""
    texts = spec.texts()
    texts.pop(key, None)
    with contextlib.suppress(InputError):
        given = texts if value is None else texts | {key: spec.params[key].format(value)}
        return FaultSpec(spec.fault, given)
    return None


def scaled(value: Any, factor: float) -> Any:
    if isinstance(value, Range):
        return Range(scaled(value.low, factor), scaled(value.high, factor))
    return round(value * factor) if isinstance(value, int) else float(f"{value * factor:.2g}")


class Space:
    """Deals faults to subjects. `aims` is whether it may add cancellations that fit each subject's pace."""

    def __init__(self, variants: Sequence[FaultSpec], seed: int, shard: Shard, *, aims: bool = False) -> None:
        self._variants, self._seed, self._shard, self._aims = variants, seed, shard, aims
        self._origins: dict[str, tuple[str, str]] = {}
        self._strikes: Counter[tuple[str, str]] = Counter()
        self._has_fired: set[tuple[str, str]] = set()
        self._blamed: list[tuple[str, frozenset[str]]] = []
        self._dealt: set[str] = set()

    def suited_names(self, subjects: Sequence[Subject]) -> list[str]:
        return sorted({variant.name for subject in subjects for variant in self._suited(subject)})

    def size(self, subjects: Sequence[Subject]) -> int:
        """How many pairs of a subject and a variant there are."""
        return sum(len(self._suited(each)) for each in subjects)

    def experiments(self, subjects: Sequence[Subject]) -> Iterator[tuple[Subject, Experiment]]:
        """Ends only when no fault is left that could show something new."""
        first = max(_OPEN_AT_ONCE, len({model_of(each.label) for each in subjects}))
        decks = [
            self._hands(each, place < first) for place, each in enumerate(subjects) if self._suited(each)
        ]
        turns = (next(deck) for deck in itertools.cycle(decks))
        empty = 0
        for number, (subject, choice, hand) in enumerate(turns):
            # The offset moves on with each lap, so that no shard is tied to some of the subjects.
            lap, place = divmod(number, len(decks))
            if (lap + place) % self._shard.total != self._shard.number:
                continue
            self._origins = self._worth_playing(subject.label, hand)
            empty = 0 if self._origins else empty + 1
            if self._origins:
                yield subject, replace(choice, faults=tuple(self._origins))
            elif empty > _MOST_EMPTY_HANDS:
                return

    def learn(self, fired: Iterable[str]) -> int:
        """Takes the specs that fired in the latest experiment. Returns how much of `size` has been tried."""
        self._has_fired.update(self._origins[spec] for spec in fired if spec in self._origins)
        self._strikes.update(self._origins.values())
        return len(self._strikes)

    def avoid(self, label: str, names: frozenset[str]) -> None:
        """These faults together are known to bring that subject down."""
        self._blamed.append((label, names))

    def _suited(self, subject: Subject) -> list[FaultSpec]:
        """With those that are aimed at it first: at any phase of half of its calls, and at their ends."""
        usual, aimed = subject.latency, []
        if self._aims and usual:
            early, late = scaled(usual, 0.8), scaled(usual, 1.2)
            aimed = [f"delay=0..{late}s,p=0.5", f"delay={early}s..{late}s"]
        suited = [each for each in self._variants if subject.protocols & set(each.protocols)]
        return [FaultSpec.parse(f"cancel:{each}") for each in aimed] + suited

    def _hands(self, subject: Subject, at_once: bool) -> Iterator[tuple[Subject, Experiment, dict[str, str]]]:
        """A hand maps each spec to the variant that it was made from."""
        solos = [str(each) for each in self._suited(subject) if each.fault.ends_calls]
        opening = solos[:1]
        for round_number in itertools.count():
            dice = Random(f"{self._seed}/{subject.label}/{round_number}")
            deck = self._suited(subject)
            dice.shuffle(deck)
            for number in itertools.count():
                if not (deck or solos):
                    break
                hurried = any(each.name not in self._dealt for each in deck)
                if opening and (at_once or not hurried):
                    due, opening = opening, []
                elif subject.multiplexed and not opening and AFTER_RESPONSES in set(solos) - self._dealt:
                    due = [AFTER_RESPONSES]
                else:
                    due = [] if deck and (hurried or number % 3) else solos
                if due:
                    spec = dice.choice(due)
                    solos.remove(spec)
                    self._dealt.update([spec, *fault_names([spec])])
                    yield subject, dice.choice(subject.choices[: None if number > 1 else 1]), {spec: spec}
                    continue
                deck.sort(
                    key=lambda each: (each.name in self._dealt, each.unit == "server", len(each.protocols))
                )
                variants = _deal(deck, max(_HAND_SIZES) if hurried else dice.choice(_HAND_SIZES))
                self._dealt.update(each.name for each in variants)
                hand = {str(_mutated(each, dice) if round_number else each): str(each) for each in variants}
                yield subject, dice.choice(subject.choices), hand

    def _worth_playing(self, label: str, hand: dict[str, str]) -> dict[str, tuple[str, str]]:
        kept: dict[str, tuple[str, str]] = {}
        for spec, variant in hand.items():
            origin, names = (label, variant), fault_names([*kept, spec])
            idle = self._strikes[origin] >= _STRIKES and origin not in self._has_fired
            if not idle and not any(label == where and known <= names for where, known in self._blamed):
                kept[spec] = origin
        return kept


def _deal(deck: list[FaultSpec], size: int) -> list[FaultSpec]:
    """Takes different faults off the deck, and one at most on the server: two alike hide each other."""
    hand: dict[str, FaultSpec] = {}
    for each in deck:
        if len(hand) < size:
            hand.setdefault("" if each.unit == "server" else each.name, each)
    for each in hand.values():
        deck.remove(each)
    return list(hand.values())


def _mutated(spec: FaultSpec, dice: Random) -> FaultSpec:
    for key, param in spec.fault.params().items():
        value = spec.values[key]
        if param.kind.numeric and value not in (None, math.inf) and dice.random() < 0.4:
            spec = changed(spec, key, scaled(value, dice.choice(_FACTORS))) or spec
        elif param.kind.choices and dice.random() < 0.2:
            spec = changed(spec, key, param.parse(dice.choice(param.kind.choices))) or spec
    # Some bugs need untouched calls beside the others.
    if "p" in spec.params and "p" not in spec.given and dice.random() < 0.4:
        spec = changed(spec, "p", float(dice.choice(_SHARES))) or spec
    return spec
