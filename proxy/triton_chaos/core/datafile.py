"""Reads the YAML and JSON files that users type into pydantic models, which are made of the types of fields.py.

PyYAML gives the structure and types no scalar, so `1:30` is never 90, `010` never 8 and `no` never false.
"""

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError

from triton_chaos.core import units
from triton_chaos.core.errors import InputError
from triton_chaos.core.fields import Mistake, Section, TypedKeys, Unquoted, fold
from triton_chaos.core.text import printable
from triton_chaos.core.yamlnodes import Misplaced, compose, entries, is_null, is_quoted, mark_after

M = TypeVar("M", bound=Section)
_LARGEST = 2**20
_BYTES_PER_VALUE = 4
_LONGEST_MESSAGE = 1000
_JSON_SCALAR = re.compile(r"true|false|-?(?:0|[1-9][0-9]{0,99})(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?")


def load_file(
    path: Path,
    model: type[M],
    *,
    version: int | None = None,
    largest: int = _LARGEST,
    expand: Callable[[str], str] = str,
) -> M:
    """Raises InputError, as `file:line:column: cause`.

    With `version`, a file whose `version` key is higher is refused before its other keys are looked at.
    `expand` gets every text.
    """
    try:
        root = compose(_read(path, largest), largest // _BYTES_PER_VALUE)
        if version is not None and (given := _child(root, "version")) and not is_null(given):
            _check_version(given, version)
        try:
            return model.model_validate(_data(root, expand))
        except ValidationError as error:
            raise _located(error.errors()[0], root) from None
    except Misplaced as mistake:
        place = f"{path}:{mistake.mark.line + 1}:{mistake.mark.column + 1}"
        raise InputError(printable(f"{place}: {mistake}"[:_LONGEST_MESSAGE])) from None


def _read(path: Path, largest: int) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(largest + 1)
        if len(data) > largest:
            raise InputError(f"{path} is larger than {units.format_size(largest)}, the most allowed")
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        mark = mark_after(error.object[: error.start].decode(error.encoding, "replace"))
        raise Misplaced(mark, f"this is not {error.encoding.upper()} text; save the file as UTF-8") from None


def _data(node: yaml.Node, expand: Callable[[str], str]) -> Any:
    if isinstance(node, yaml.MappingNode):
        keys = TypedKeys((key.value, _data(value, expand)) for key, value in entries(node))
        keys.node = node
        return keys
    if isinstance(node, yaml.SequenceNode):
        return [_data(each, expand) for each in node.value]
    if is_quoted(node) or not _JSON_SCALAR.fullmatch(node.value.lower()):
        try:
            return None if is_null(node) else expand(node.value)
        except InputError as error:
            raise Misplaced(node.start_mark, error) from None
    return Unquoted(node.value)


def _child(node: yaml.Node, step: Any) -> Any:
    if isinstance(node, yaml.MappingNode):
        return {fold(key.value): value for key, value in entries(node)}.get(fold(str(step)))
    return dict(enumerate(node.value)).get(step) if isinstance(node, yaml.SequenceNode) else None


def _check_version(node: yaml.Node, newest: int) -> None:
    if not (number := re.fullmatch(r"\s*0*([1-9][0-9]{0,8})(\.0+)?\s*", str(node.value))):
        raise Misplaced(node.start_mark, f"version must be a whole number, such as {newest}")
    if int(number[1]) > newest:
        cause = f"this file is of version {number[1]}, and this release reads up to version {newest}"
        raise Misplaced(node.start_mark, f"{cause}. Upgrade triton-chaos-proxy")
    node.value = number[1]


def _located(error: Mapping[str, Any], node: yaml.Node) -> Misplaced:
    raised, name = error.get("ctx", {}).get("error"), ""
    for step in (*error["loc"], *getattr(raised, "below", ())):
        if child := _child(node, step):
            node, name = child, f"{step}: " if isinstance(step, str) else name
    if error["type"] == "missing":
        cause = f"the key {error['loc'][-1]!r} is missing"
    elif raised is not None:
        cause = str(raised) if isinstance(raised, Mistake) else f"{name}{raised}"
    elif is_null(node):
        cause = f"{name}a value is missing"
    elif error["type"].endswith("_type"):
        wanted = "keys with values" if error["type"] in ("model_type", "dict_type") else "a single value"
        found = {"SequenceNode": "a list", "MappingNode": "keys with values"}.get(type(node).__name__)
        cause = f"expected {wanted}, found {found or repr(node.value)[:80]}"
    else:
        given = f", not {node.value!r}" if isinstance(node, yaml.ScalarNode) else ""
        cause = name + error["msg"].removeprefix("Input ").split(", unable")[0] + given
    return Misplaced(node.start_mark, cause)
