"""The `{name}` marks in a command. A value fills its own word, and is never read for marks or by a shell."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal

from campaign.run import flat

MARK = r"(?<!\$)\{([A-Za-z_][\w.-]*)\}"
HYDRAS_WORDS = {"true", "false", "null", "inf", "nan"}


def _pattern(word: str) -> re.Pattern[str]:
    # Nested JSON ends in }} but never holds {{, so it needs no escaping.
    return re.compile(r"\{\{|\}\}|" + MARK if "{{" in word else MARK)


def names(word: str) -> list[str]:
    return [name for name in _pattern(word).findall(word) if name]


def text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def fill(word: str, values: Mapping[str, object]) -> str:
    return _pattern(word).sub(lambda match: text(values[match[1]]) if match[1] else match[0][0], word)


class Words(list[str]):
    """What a mark that stands for several words becomes. Such a mark must be a word of its own."""


def _number(value: object) -> str:
    """Whole numbers have no decimals or exponent, so that a script may read them as int."""
    return (
        str(int(value))
        if isinstance(value, float) and value.is_integer() and abs(value) < 1e16
        else text(value)
    )


def for_argparse(params: Mapping[str, object]) -> Words:
    words = Words()
    for name, value in flat(params).items():
        if value is True:
            words.append(f"--{name}")
        elif isinstance(value, list):
            # argparse takes -1e-05 for an option, but not -0.00001.
            items = (
                f"{Decimal(repr(each)):f}" if isinstance(each, float) and -1 < each < 0 else _number(each)
                for each in value
            )
            words += [f"--{name}", *items]
        elif value is not False and value is not None:
            word = _number(value)
            words += [f"--{name}={word}"] if word.startswith("-") else [f"--{name}", word]
    return words


def _hydra(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_hydra, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{_hydra(each)}' for key, each in value.items())}}}"
    if not isinstance(value, str):
        return _number(value)
    if re.fullmatch(r"[A-Za-z_/][\w./-]*", value, re.ASCII) and value.lower() not in HYDRAS_WORDS:
        return value
    value = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)  # or it would be an interpolation
    return (
        "'" + re.sub(r"(\\*)('|\Z)", lambda found: found[1] * 2 + found[2].replace("'", "\\'"), value) + "'"
    )


def for_hydra(params: Mapping[str, object]) -> Words:
    return Words(f"{name}={_hydra(value)}" for name, value in flat(params).items())


def values(
    params: Mapping[str, object], seed: int, run_dir: object, port: int, needs: Mapping[str, list[str]]
) -> dict[str, object]:
    """What each mark stands for in one run."""
    every = {**params, "seed": seed}
    found: dict[str, object] = {"port": port, "args": for_argparse(every), "overrides": for_hydra(every)}
    for group, folders in needs.items():
        found |= {f"{group}.dir": folders[0], f"{group}.dirs": Words(folders)}
    return {**found, **every, "run_dir": str(run_dir)}


def command_line(command: list[str], values: Mapping[str, object]) -> list[str]:
    line: list[str] = []
    for word in command:
        whole = values.get(word[1:-1]) if re.fullmatch(MARK, word) else None
        line += whole if isinstance(whole, Words) else [fill(word, values)]
    return line


def unseen(words: list[str], axes: list[str], params: Iterable[str]) -> list[str]:
    """The axes that a command has no mark for. It may still read them from its environment."""
    used = {name for word in words for name in names(word)}
    if used & ({"args", "overrides"} - set(params)):
        return []
    return [axis for axis in axes if axis not in used]
