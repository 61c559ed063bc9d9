"""YAML read into plain values, each of which remembers its line.

PyYAML only parses here. Its own YAML 1.1 types would read `no` as false, `12:00:00` as 43200 and `1e-3` as
text, and would let a repeated key vanish.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from typing import Any

import yaml

from campaign.errors import InputError

MOST_BYTES = 1 << 20
MOST_VALUES = 300_000
MOST_TEXT = 16 << 20
MOST_DEPTH = 30

Key = tuple[str | int, ...]

NO_BREAK = "\xa0"
WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
INTEGER = re.compile(r"[-+]?([0-9]{1,30}|[1-9][0-9]{0,2}(_[0-9]{3}){1,9})")
FLOAT = re.compile(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?")
AMBIGUOUS = re.compile(r"0[0-9]{1,29}|[1-9][0-9]?\.[1-9]0")  # a code such as 010, a version such as 3.10
RANGE = re.compile(r"(-?[0-9]{1,9}) ?\.\. ?(-?[0-9]{1,9})")
TEXT_KEYS = {
    "average_over", "best_of", "command", "compare", "env", "memory", "metric", "metrics", "name", "needs",
    "note", "notify", "project", "select", "site", "time", "timeout", "was",
}  # fmt: skip
VALUE_KEYS = {"params", "grid", "overrides", "factorial", "defaults", "cases", "exclude", "space"}


def dotted(key: Key) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).lstrip(".")


def scalar(text: str) -> Any:
    """An unquoted word as a number, a truth value, nothing, or itself."""
    if INTEGER.fullmatch(text):
        return int(text)
    if FLOAT.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return WORDS.get(text.lower(), text)


class Document:
    """A manifest as plain data, which can say on which line a key stands."""

    def __init__(self, name: str, source: bytes) -> None:
        self.name = name
        self.source = source
        self._places: dict[Key, str] = {(): f"{name}, line 1"}
        self._uses: Counter[yaml.Node] = Counter()
        self._values = self._text = 0
        self._origin = ""
        if len(source) > MOST_BYTES:
            raise InputError(f"{name} is over the limit of {MOST_BYTES >> 20} MB for a manifest.")
        root = self._compose(source, name)
        if not isinstance(root, yaml.MappingNode):
            raise self.error((), "a manifest is a mapping with name, seeds and groups. Try: campaign init")
        self.data: dict[str, Any] = self._convert(root, ())
        # Top-level keys that exist to be referred to, as in `defaults: &defaults`.
        self.anchors = {key.value for key, value in root.value if self._uses[value] > 1}

    def error(self, key: Key, message: str) -> InputError:
        place = next(self._places[key[:n]] for n in range(len(key), -1, -1) if key[:n] in self._places)
        return InputError(": ".join(part for part in (place, dotted(key), message.strip()) if part))

    def set(self, assignment: str) -> Key:
        """Apply `--set a.b=value`."""
        path, equals, text = assignment.partition("=")
        names = path.strip().split(".")
        self._origin = f"--set {assignment}"
        if not equals or not all(names):
            raise InputError(f"{self._origin}: write KEY=VALUE, as in --set params.lr=0.01")
        key: Key = ()
        parent: Any = self.data
        for depth, name in enumerate(names, 1):
            if isinstance(parent, list) and name.isdecimal() and int(name) < len(parent):
                key = (*key, int(name))
            elif isinstance(parent, dict):
                key = (*key, name)
                if parent.get(name) is None:
                    parent[name] = {}
                    self._places[key] = self._origin
            else:
                raise InputError(f"{self._origin}: {dotted(key)} has no part '{name}'")
            if depth < len(names):
                parent = parent[key[-1]]
        # Only brackets and quotes call for YAML, so that `a: b` or `x #1` stay as typed.
        node = self._compose(text, self._origin) if text.startswith(tuple("[{'\"")) else None
        self._places = {old: place for old, place in self._places.items() if old[: len(key)] != key}
        self._places[key] = self._origin
        parent[key[-1]] = self._convert(node or yaml.ScalarNode("tag:yaml.org,2002:str", text), key)
        return key

    def _compose(self, source: bytes | str, name: str) -> yaml.Node | None:
        try:
            node: yaml.Node | None = yaml.compose(source, Loader=yaml.BaseLoader)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            start = f", from line {error.context_mark.line + 1}" if error.context_mark else ""
            context = f" ({error.context}{start})" if error.context else ""
            hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
            if isinstance(source, bytes) and (at := source.find(NO_BREAK.encode())) >= 0:
                hint += f" Line {len(source[: at + 1].splitlines())} holds a no-break space: retype it."
            raise InputError(f"{name}, line {line}: {error.problem}{context}.{hint}") from None
        except yaml.YAMLError as error:
            raise InputError(f"{name} is not UTF-8 text: {str(error).splitlines()[0]}") from None
        except RecursionError:
            raise InputError(f"{name} is nested over {MOST_DEPTH} deep.") from None
        return node

    def _mark(self, key: Key, node: yaml.Node) -> None:
        self._places[key] = self._origin or f"{self.name}, line {node.start_mark.line + 1}"

    def _convert(self, node: yaml.Node, key: Key, depth: int = 0) -> Any:
        self._count(node, key, depth)
        if isinstance(node, yaml.ScalarNode):
            return self._scalar(node, key)
        if isinstance(node, yaml.SequenceNode):
            items = []
            for number, item in enumerate(node.value):
                self._mark((*key, number), item)
                items.append(self._convert(item, (*key, number), depth + 1))
            return items
        mapping = {}
        for name, (name_node, value) in self._pairs(node, key, depth).items():
            self._mark((*key, name), name_node)
            mapping[name] = self._convert(value, (*key, name), depth + 1)
        return mapping

    def _count(self, node: yaml.Node, key: Key, depth: int) -> None:
        self._uses[node] += 1
        self._values += 1
        self._text += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if self._values > MOST_VALUES or self._text > MOST_TEXT or depth > MOST_DEPTH:
            raise self.error(
                key[:3],
                f"with its aliases expanded, the manifest is over the limit of {MOST_VALUES:,} values, "
                f"{MOST_TEXT >> 20} MB or {MOST_DEPTH} levels.",
            )
        if node.tag.removeprefix("tag:yaml.org,2002:") not in ("str", "seq", "map"):
            raise self.error(key, f"the tag {node.tag} is not supported. Quote text, and leave numbers bare.")

    def _pairs(self, node: yaml.Node, key: Key, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """A mapping's entries by name, after `<<` merges."""
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for name, value in node.value:
            if not isinstance(name, yaml.ScalarNode):
                raise self.error(key, "a key must be a word. Quote any text that holds braces.")
            if not name.style and (NO_BREAK in name.value or (":" in name.value and value.value == "")):
                self._mark((*key, name.value), name)
                raise self.error((*key, name.value), "put an ordinary space after a key's colon.")
            if name.value == "<<":
                for other in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    self._count(other, key, depth + 1)
                    if not isinstance(other, yaml.MappingNode):
                        raise self.error(key, "only a mapping can be merged with <<.")
                    merged = self._pairs(other, key, depth + 1) | merged
            elif name.value in own:
                self._mark((*key, name.value), name)
                first = own[name.value][0].start_mark.line + 1
                raise self.error((*key, name.value), f"this key is repeated; it is also on line {first}.")
            else:
                own[name.value] = (name, value)
        return merged | own

    def _scalar(self, node: yaml.ScalarNode, key: Key) -> Any:
        text: str = node.value
        if "\0" in text:
            raise self.error(key, "text cannot hold a NUL character.")
        field = key[2:] if key[0] == "groups" else key
        if not field:
            return scalar(text)
        is_value = not VALUE_KEYS.isdisjoint(field) and not (field[0] == "overrides" and "resources" in field)
        absent = text in ("", "null", "~") and isinstance(key[-1], str)
        if node.style or (not absent and not is_value and not TEXT_KEYS.isdisjoint(field)):
            return text
        if field[0] == "grid" and len(field) <= 3 and (span := RANGE.fullmatch(text)):
            return range(int(span[1]), int(span[2]) + 1)
        if NO_BREAK in text:
            raise self.error(key, f"{text!r} holds a no-break space. Retype it, or quote the text.")
        if is_value and re.fullmatch(r"-?[0-9]+,[0-9]+", text):
            raise self.error(key, f'{text} is ambiguous. Write a decimal point, a list [{text}] or "{text}".')
        if is_value and AMBIGUOUS.fullmatch(text):
            raise self.error(key, f'{text} could be a number or text. Write {scalar(text)} or "{text}".')
        return scalar(text)
