"""An input of a workload: given values or drawn ones, and their encodings."""

import contextlib
import json
import math
import struct
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, ValidationInfo, field_validator, model_validator

from triton_chaos.core.fields import Many, Open, Section, any_case
from triton_chaos.endpoints.endpoint import Values

Datatype = Literal[
    "BOOL", "UINT8", "UINT16", "UINT32", "UINT64", "INT8", "INT16", "INT32", "INT64",
    "FP16", "BF16", "FP32", "FP64", "BYTES",
]  # fmt: skip
Elements = Open[Many[bool | int | float | str]]
_WORDS = ["red", "green", "blue", "cyan", "pink", "grey"]


class Input(Section):
    """A tensor: `data` in row-major order, one value for every element, or else values drawn from `seed`."""

    name: str = Field(min_length=1)
    datatype: Annotated[Datatype, any_case(Datatype)]
    shape: Many[Annotated[int, Field(ge=0, lt=2**63)]] = [1]
    data: Elements | None = None
    seed: int = Field(default=0, ge=0)
    words: int = Field(default=1, ge=1, le=100_000)
    """How many are drawn for each element of BYTES."""

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def size(self) -> int:
        """Roughly, in bytes."""
        return self.elements * self.dtype.itemsize * self.words

    @property
    def dtype(self) -> "np.dtype[Any]":
        return _dtype(self.datatype)

    def values(self, variant: int = 0) -> NDArray[Any]:
        """The elements, flat. Each variant draws others."""
        if self.data is not None:
            given = np.array(self.data, self.dtype)
            return np.repeat(given, self.elements) if len(given) == 1 else given
        draw = np.random.default_rng([self.seed, variant] if variant else self.seed)
        if self.datatype == "BYTES":
            return np.array(list(map(" ".join, draw.choice(_WORDS, (self.elements, self.words)))), object)
        if self.dtype.kind == "f":
            return draw.random(self.elements, np.float32).astype(self.dtype)
        # Integers stay small, since a model may take them for a count, a size or an index.
        low, high = {"BOOL": (0, 2), "UINT8": (0, 256)}.get(self.datatype, (1, 10))
        drawn: NDArray[Any] = draw.integers(low, high, self.elements, self.dtype)
        return drawn

    def encoded(self, variant: int, *, binary: bool) -> Values:
        values = self.values(variant)
        data: bytes | str
        if not binary:
            data = json.dumps(values.tolist()[0] if len(values) == 1 else values.tolist())
        elif self.datatype == "BYTES":
            data = b"".join(struct.pack("<I", len(item)) + item for item in map(str.encode, values))
        elif self.datatype == "BF16":
            data = bytes((values.view("uint32") >> 16).astype("uint16").data)
        else:
            data = bytes(values.data)
        return Values(self.name, self.datatype, tuple(self.shape), data)

    @field_validator("data")
    @classmethod
    def _typed(cls, data: list[Any] | None, info: ValidationInfo) -> list[Any] | None:
        if data is None or "datatype" not in info.data:
            return data
        return [_element(value, info.data["datatype"]) for value in data]

    @model_validator(mode="after")
    def _check_length(self) -> "Input":
        if self.data is not None and len(self.data) not in (1, self.elements):
            raise ValueError(
                f"the shape {self.shape} takes {self.elements} values or one, not {len(self.data)}"
            )
        return self


def _dtype(datatype: str) -> "np.dtype[Any]":
    names = {"BYTES": "object", "BF16": "float32"}
    return np.dtype(names.get(datatype) or datatype.lower().replace("fp", "float"))


def _element(given: Any, datatype: str) -> Any:
    """A number may come as text, and a whole one with a point. Text never comes as a number: 2.50 is 2.5 by now."""
    dtype, value = _dtype(datatype), given
    if dtype.kind in "iuf" and isinstance(given, str):
        with contextlib.suppress(ValueError):
            value = float(given)
            value = int(given)
    if dtype.kind in "iu":
        if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
            value = int(value)
        holds = type(value) is int and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max
    elif dtype.kind == "f":
        holds = isinstance(value, float) or (type(value) is int and abs(value) < 2**64)
    else:
        holds = isinstance(value, str if datatype == "BYTES" else bool)
    if not holds:
        hint = {"BYTES": "; put quotes around it", "BOOL": "; write true or false"}.get(datatype, "")
        raise ValueError(f"{given!r} is not a value of {datatype}{hint}")
    return value
