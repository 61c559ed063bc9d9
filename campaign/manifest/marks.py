"""The `{name}` marks in a command. A value fills its own word, and is never read for marks or by a shell."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping

MARK = r"(?<!\$)\{([A-Za-z_][\w.-]*)\}"


def _pattern(word: str) -> re.Pattern[str]:
    # Nested JSON ends in }} but never holds {{, so it needs no escaping.
    return re.compile(r"\{\{|\}\}|" + MARK if "{{" in word else MARK)


def names(word: str) -> list[str]:
    return [name for name in _pattern(word).findall(word) if name]


def text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def fill(word: str, values: Mapping[str, object]) -> str:
    return _pattern(word).sub(lambda match: text(values[match[1]]) if match[1] else match[0][0], word)


def values(params: Mapping[str, object], seed: int, run_dir: object, port: int) -> dict[str, object]:
    """What each mark stands for in one run."""
    return {"port": port, **params, "seed": seed, "run_dir": str(run_dir)}


def unseen(command: list[str], axes: list[str]) -> list[str]:
    """The axes that a command has no mark for. It may still read them from its environment."""
    used = {name for word in command for name in names(word)}
    return [axis for axis in axes if axis not in used]
