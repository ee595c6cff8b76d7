"""The base and the field types of the pydantic models of files that users type. datafile.py reads the files.

A scalar reaches pydantic as the text that was typed, so `2.50` stays "2.50" for a `str` and "3" is 3 for an `int`.
A ValueError from a validator is reported at its value's line and column; a `Mistake` can point further in.
"""

import json
import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

from triton_chaos.core import units
from triton_chaos.core.errors import unknown
from triton_chaos.core.yamlnodes import Misplaced, entries

T = TypeVar("T")


class Unquoted(str):
    """A number or a flag that was typed without quotes."""


class TypedKeys(dict[str, Any]):
    """A mapping as it was typed."""

    node: yaml.Node


class Mistake(ValueError):
    """From a validator: the cause lies at these keys and indexes below the value being validated."""

    def __init__(self, cause: object, *below: str | int) -> None:
        super().__init__(str(cause))
        self.below = below


class Section(BaseModel):
    """In a file, a key may come in any letter case, with `-` or a space for `_`. One without a value is left out."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _by_field(cls, data: Any) -> Any:
        if not isinstance(data, TypedKeys):
            return data
        names, given = {fold(name): name for name in cls.model_fields}, {}
        for key, _ in entries(data.node, fold):
            if fold(key.value) not in names:
                raise Misplaced(key.start_mark, unknown("key", key.value[:80], cls.model_fields))
            if data[key.value] is not None:
                given[names[fold(key.value)]] = data[key.value]
        return given


def fold(word: str) -> str:
    return re.sub(r"[-_\s]", "", word.lower())


def from_text(parse: Callable[[str], Any]) -> BeforeValidator:
    """For `Annotated`: reads typed text with `parse`, and lets values that come from code through."""
    return BeforeValidator(lambda value: parse(value) if isinstance(value, str) else value)


def spelled(what: str, text: str, words: Iterable[str]) -> str:
    """The word that was meant."""
    known = {fold(word): word for word in words}
    if fold(text) not in known:
        raise Mistake(unknown(what, text[:80], known.values()))
    return known[fold(text)]


def any_case(literal: Any) -> BeforeValidator:
    """For `Annotated`: a word of that `Literal`."""
    return from_text(lambda text: spelled("value", text, get_args(literal)))


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float | dict) else value


def _words(value: Any) -> Any:
    items = _listed(value) or []
    return [w for it in items for w in (it.replace(",", " ").split() if isinstance(it, str) else [it])]


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_json(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_as_json(each) for each in value]
    return json.loads(value.lower()) if isinstance(value, Unquoted) else value


Time = Annotated[float, from_text(units.parse_time)]
"""Seconds, from `50 ms`."""
Many = Annotated[list[T], BeforeValidator(_listed)]
"""A lone value stands for a list of one."""
Words = Annotated[list[T], BeforeValidator(_words)]
"""Names that hold no comma or space, so that `2.50, 2.51` is two."""
Open = Annotated[T, BeforeValidator(_as_json)]
"""For a type that leaves it open what a value is. An unquoted one is read as JSON would read it."""
