"""PyYAML's nodes for a YAML or JSON text, within the limits on depth and size. See datafile.py for their use."""

import contextlib
import json
import re
from collections.abc import Callable, Iterable
from typing import Any

import yaml

_DEEPEST = 32
_TOO_DEEP = f"nested more than {_DEEPEST} levels deep"
_NO_BREAK_IN_LAYOUT = re.compile(r'^[ -]*(?:"?\w[\w-]{0,80}"?:)?\xa0', re.MULTILINE)
_ESCAPES = re.compile(r"\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\.")
_SPECIAL_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """With it, only a scalar that is marked `!!str` has that tag."""

    DEFAULT_SCALAR_TAG = "untagged"


class Misplaced(Exception):
    """A mistake at a place in the text."""

    def __init__(self, mark: Any, cause: object) -> None:
        super().__init__(str(cause))
        self.mark = mark


def mark_after(text: str) -> yaml.Mark:
    return yaml.Mark("", 0, text.count("\n"), len(text) - text.rfind("\n") - 1, None, 0)


def is_null(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"


def is_quoted(node: yaml.Node) -> bool:
    return bool(getattr(node, "style", None)) or node.tag == "tag:yaml.org,2002:str"


def compose(text: str, most_values: int) -> yaml.Node:
    text = _json_as_yaml(re.sub(r"\r+\n?", "\n", text))
    if found := yaml.reader.Reader.NON_PRINTABLE.search(text):
        raise Misplaced(
            mark_after(text[: found.start()]), f"the control character {found[0]!r} is not allowed"
        )
    if found := _NO_BREAK_IN_LAYOUT.search(text):  # It would silently move a key to another level.
        raise Misplaced(mark_after(text[: found.end() - 1]), "this is a no-break space; type a plain one")
    try:
        depth = 0
        for event in yaml.parse(text, _Loader):  # First, since the composer recurses.
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > _DEEPEST + 1:
                raise Misplaced(event.start_mark, _TOO_DEEP)
        roots: list[yaml.Node] = [root for root in yaml.compose_all(text, _Loader) if not is_null(root)]
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text) from None
    if not roots:
        raise Misplaced(mark_after(""), "the file is empty")
    if roots[1:]:
        raise Misplaced(roots[1].start_mark, "a second document begins here; a file holds one")
    _check_expanded(roots[0], most_values)
    return roots[0]


def entries(node: yaml.Node, fold: Callable[[str], str] = str) -> Iterable[tuple[yaml.Node, yaml.Node]]:
    """A mapping's keys and values, with `<<` merged in. No two of its own keys may be alike by `fold`."""
    if not isinstance(node, yaml.MappingNode):
        raise Misplaced(node.start_mark, "<< merges mappings only")
    own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
    merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise Misplaced(key.start_mark, "a key must be text")
        if key.tag == "tag:yaml.org,2002:merge":
            for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                merged = {fold(entry[0].value): entry for entry in entries(source, fold)} | merged
        elif first := own.get(fold(key.value)):
            line = first[0].start_mark.line + 1
            raise Misplaced(
                key.start_mark, f"the key {first[0].value!r} is given twice; first on line {line}"
            )
        else:
            own[fold(key.value)] = key, value
    return (merged | own).values()


def _json_as_yaml(text: str) -> str:
    """YAML 1.1 reads all JSON, but for tabs between values, a few raw characters and escaped surrogate pairs."""
    if text.lstrip().startswith(("{", "//")):
        text = re.sub(r"(?m)^[ \t]*//.*", "", text)
    with contextlib.suppress(ValueError, RecursionError):
        json.loads(text, parse_int=str)
        spaced = _SPECIAL_IN_YAML.sub(lambda each: f"\\u{ord(each[0]):04x}", text.replace("\t", " "))
        return _ESCAPES.sub(lambda each: json.loads(f'"{each[0]}"') if len(each[0]) > 2 else each[0], spaced)
    return text


def _syntax_error(error: yaml.MarkedYAMLError, text: str) -> Misplaced:
    mark, opened = error.problem_mark or mark_after(""), error.context_mark
    cause = f"not valid YAML or JSON: {error.problem}"
    line = "".join(text.split("\n")[mark.line : mark.line + 1])
    if re.match(r" *\t", line) and not text.lstrip().startswith("{"):
        cause += ". Indent with spaces, not tabs"
    elif line.startswith("```"):
        cause += ". Remove the Markdown fence"
    elif "alias" in f"{error.context} {error.problem}":
        cause += ". Put quotes around a value that begins with *"
    elif opened and opened.line != mark.line:
        cause += f" ({error.context} that begins on line {opened.line + 1})"
    return Misplaced(mark, cause)


def _check_expanded(root: yaml.Node, most: int) -> None:
    """An alias is one node in many places, or even inside itself."""
    waiting, size = [(root, 0)], 0
    while waiting:
        node, depth = waiting.pop()
        if isinstance(node, yaml.ScalarNode):
            size += len(node.value) // 64
        else:
            children = (
                [each for pair in node.value for each in pair]
                if isinstance(node, yaml.MappingNode)
                else node.value
            )
            waiting += [(child, depth + 1) for child in children]
            size += len(children)
        if depth > _DEEPEST:
            raise Misplaced(node.start_mark, _TOO_DEEP)
        if size > most:
            raise Misplaced(
                node.start_mark, f"the file holds more than {most} values, with its aliases expanded"
            )
