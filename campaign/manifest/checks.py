"""Mistakes that span several keys of a group."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from campaign.errors import suggest
from campaign.manifest import marks
from campaign.manifest.document import Document, Key
from campaign.manifest.schema import GroupSpec, Manifest, Override

# Programs that take their source as a word, each with the option that says so.
INTERPRETERS = {
    r"(a|ba|c|da|fi|k|tc|z)?sh|python[0-9.]*|su|flock|script": "c",
    r"Rscript|julia|node|perl|ruby": "e",
}
HIGHER_IS_BETTER = re.compile(
    r"(^|[^a-z])(acc|accuracy|ap|auc|auprc|auroc|bleu|corr|correlation|dice|f1|iou|map|mcc|miou|mrr|ndcg|precision|psnr|"
    r"r2|recall|return|reward|rouge[12l]?|score|skill|ssim|success|top[15]|win)([^a-z]|$)"
)


def listed(value: Any, axis: list[Any]) -> list[Any]:
    """The values that an override's `when` accepts: one, or any of a list."""
    return value if isinstance(value, list) and value not in axis else [value]


def _fits(spec: GroupSpec, params: dict[str, Any], when: dict[str, Any]) -> bool:
    """Whether each parameter that `when` names has one of its values. Here true does not equal 1."""
    for key, wanted in when.items():
        value = params.get(key)
        choices = listed(wanted, spec.grid.get(key, [value]))
        if not any(each == value and isinstance(each, bool) == isinstance(value, bool) for each in choices):
            return False
    return True


def check_group(document: Document, manifest: Manifest, name: str) -> None:
    spec = manifest.groups[name]

    def require(key: Key, value: object, choices: Iterable[Any], what: str) -> None:
        if value not in list(choices):
            raise document.error(
                ("groups", name, *key), f"{value!r} is not {what}. {suggest(value, choices)}"
            )

    if (spec.task is None) == (spec.command is None):
        raise document.error(("groups", name), "a group has either `task` or `command`.")
    sections: dict[Key, dict[str, Any]] = {
        ("params",): manifest.params,
        ("groups", name, "params"): spec.params,
        ("groups", name, "grid"): spec.grid,
    }
    varying = {
        "cases": {key: None for case in spec.cases for key in case},
        "search": spec.search.space if spec.search else {},
    }
    sections |= {("groups", name, key): values for key, values in varying.items()}
    axes = spec.axes
    for number, excluded in enumerate(spec.exclude):
        for axis, wanted in excluded.items():
            require(("exclude", number, axis), axis, axes, "an axis of this group")
            for value in listed(wanted, axes[axis]):
                require(("exclude", number, axis), value, axes[axis], f"a value of {axis}")
    for axis in spec.average_over:
        require(("average_over",), axis, axes, "an axis of this group")
    _check_stage(document, manifest, name)
    for number, override in enumerate(spec.overrides):
        sections["groups", name, "overrides", number, "set"] = override.set
        for axis, wanted in override.when.items():
            key = ("overrides", number, "when", axis)
            choices = {each: [value] for each, value in (manifest.params | spec.params).items()} | axes
            require(key, axis, choices, "a grid axis or parameter of this group")
            for value in listed(wanted, choices[axis]):
                require(key, value, choices[axis], f"a value of {axis}")
    for place, values in sections.items():
        if "seed" in values:
            raise document.error((*place, "seed"), "give seeds under `seeds`, and read them from run.seed.")
        if place[-1] != "grid" and len(place) > 1 and (both := sorted(values.keys() & spec.grid.keys())):
            raise document.error((*place, both[0]), "this is also a grid axis; keep one of the two.")
    known = {key for values in sections.values() for key in values}
    for number, key_name in enumerate(spec.inputs):
        require(("inputs", number), key_name, sorted(known), "a parameter of this group")
    for key_name in spec.defaults if spec.command else []:
        require(("defaults", key_name), key_name, sorted(known), "a parameter of this group")
    if spec.was != name and spec.was in manifest.groups:
        raise document.error(
            ("groups", name, "was"), f"{spec.was} is still a group, and keeps its own results."
        )
    if spec.compare:
        require(("compare",), spec.compare, axes, "a grid axis")
    if spec.factorial:
        _check_factorial(document, name, spec)
    if spec.command and any(
        each.per_process > 1 for each in (spec.resources, *(o.resources for o in spec.overrides))
    ):
        raise document.error(("groups", name, "resources"), "commands cannot share a process; use per_gpu.")


def _check_stage(document: Document, manifest: Manifest, name: str) -> None:
    spec, group = manifest.groups[name], ("groups", name)
    if spec.metrics and not spec.command:
        raise document.error((*group, "metrics"), "this is for commands. A function returns its numbers.")
    if spec.search:
        if spec.best_of or spec.sample:
            raise document.error(
                (*group, "search"), "a search draws its own cells, without `best_of` or `sample`."
            )
        if both := [key for key in spec.search.space if key in spec.own_params]:
            raise document.error(
                (*group, "search", "space", both[0]), "the group also sets this; keep one of the two."
            )


def is_excluded(spec: GroupSpec, point: dict[str, Any]) -> bool:
    return any(_fits(spec, point, excluded) for excluded in spec.exclude)


def matching(spec: GroupSpec, params: dict[str, Any]) -> list[Override]:
    """The overrides that apply to a cell."""
    return [override for override in spec.overrides if _fits(spec, params, override.when)]


def require_goal(document: Document, name: str, key: str, metric: str | None) -> None:
    """Lower is better unless the manifest says otherwise. Where that looks like an oversight, ask."""
    lowered = (metric or "").lower()
    if HIGHER_IS_BETTER.search(lowered) and not re.search(r"loss|err", lowered):
        goal = "goal" if key == "metric" else "select_goal"
        message = f"is a higher {metric} better? Add `{goal}: max`, or else `{goal}: min`."
        raise document.error(("groups", name, key), message)


def _check_factorial(document: Document, name: str, spec: GroupSpec) -> None:
    levels = spec.axes.get(spec.compare or "", [])
    sides = list(spec.factorial.values())
    # A narrowed grid may lack some corners; the report then says that it cannot tell.
    shaped = len(sides) == 2 and all(len(side) == 2 for side in sides)
    if not levels or not shaped or sum(value in sides[1] for value in sides[0]) != 1:
        raise document.error(
            ("groups", name, "factorial"),
            "name two factors, each with the two values of `compare` that have it; one value has both.",
        )
    for factor, side in spec.factorial.items():
        for value in side:
            if len(levels) >= 4 and value not in levels:
                message = f"{value!r} is not a value of {spec.compare}. {suggest(value, levels)}"
                raise document.error(("groups", name, "factorial", factor), message)


def check_program(document: Document, name: str, command: list[str], cwd: Path) -> None:
    """A script that the command names must exist."""
    interpreted = re.fullmatch(r"python[0-9.]*|Rscript|julia|(ba|da|z|k)?sh", Path(command[0]).name)
    number = 1 if interpreted and command[1:] else 0
    word = command[number]
    if re.fullmatch(r"\./[^{]+|[^-{][^{]*\.(py|sh|R|jl)", word) and not (cwd / word).exists():
        nearby = [path.name for path in cwd.iterdir() if path.suffix == Path(word).suffix]
        if number or "/" in word:
            raise document.error(
                ("groups", name, "command", number), f"no {word} in {cwd}. {suggest(word, nearby)}"
            )


def _is_source(command: list[str], number: int) -> bool:
    """Whether an interpreter, wherever it stands in the command, will read this word as code."""
    for start, word in enumerate(command[:number]):
        letter = next(
            (each for name, each in INTERPRETERS.items() if re.fullmatch(name, Path(word).name)), ""
        )
        expected, takes_value = False, word.endswith(("su", "flock"))
        for place in range(start + 1, number + 1) if letter else []:
            option = command[place]
            if option.startswith(("-", "+")):
                expected |= bool(re.fullmatch(rf"-[A-Za-z]*{letter}[a-z]*|--command|--eval", option))
                takes_value = bool(re.fullmatch(r"[-+][a-z]*[oOWX]", option))
                if option == "-m":
                    break
            elif takes_value:
                takes_value = False
            elif expected and place == number:
                return True
            else:  # the script, or its file: what follows are its arguments
                break
    return False


def check_marks(document: Document, name: str, spec: GroupSpec, values: dict[str, Any]) -> None:
    """Every `{mark}` must have a value, and no value may be read as code."""
    command = spec.command or []
    for number, word in enumerate(spec.words):
        in_command = number < len(command)
        key = ("groups", name, "command", number) if in_command else ("groups", name, "env")
        for mark in marks.names(word) if "{" in word else []:
            if mark not in values:
                hint = suggest(mark, values)
                raise document.error(
                    key, f"{{{mark}}} is not a parameter. {hint} For braces, write {{{{ }}}}."
                )
            several = isinstance(values[mark], marks.Words)
            if several and not (in_command and word == f"{{{mark}}}"):
                raise document.error(
                    key, f'{{{mark}}} becomes several words, so it must stand alone: "{{{mark}}}"'
                )
            value = marks.text(values[mark])
            if in_command and shlex.quote(value) != value and _is_source(command, number):
                raise document.error(
                    key,
                    f"{value!r} would be read as code. Pass it as an argument: "
                    f"""[sh, -c, 'echo "$1"', sh, "{{{mark}}}"]""",
                )
