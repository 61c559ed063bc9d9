"""The keys of a manifest, and one message for the first thing that is wrong with them."""

from __future__ import annotations

import os
import re
import typing
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    ValidationError,
    model_validator,
)

from campaign import units
from campaign.errors import InputError, suggest
from campaign.manifest.document import RANGE, Document, Key

MOST_RUNS = 200_000


def _name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", text):
        raise ValueError(f"{text!r} cannot be a name. Use up to 64 letters, digits, '.', '_' and '-'.")
    return text


def _seeds(value: object) -> list[int]:
    seeds: dict[int, None] = {}
    for item in value if isinstance(value, list) else str(value).split(","):
        match = re.fullmatch(r"\s*([0-9]{1,20})\s*(?:\.\.\s*([0-9]{1,20})\s*)?", str(item))
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise ValueError(f"{item!r} is not a seed or a rising range. Write 42..51 or [1, 2, 3].")
        first, last = int(match[1]), int(match[2] or match[1])
        if len(seeds) + last - first >= MOST_RUNS:
            raise ValueError(f"that many seeds are over the limit of {MOST_RUNS:,} runs.")
        if last >= 2**32:
            raise ValueError(f"{last} is too large: NumPy takes seeds below 2^32.")
        seeds |= dict.fromkeys(range(first, last + 1))
    if not seeds:
        raise ValueError("name at least one seed.")
    return list(seeds)


def _time(text: str) -> str:
    if not units.seconds(text):
        raise ValueError(f"{text!r} is not a time. Write minutes, MM:SS, HH:MM:SS or D-HH:MM:SS.")
    return text.strip()


def _memory(text: str) -> str:
    size = units.megabytes(text)
    if not size:
        raise ValueError(f"{text!r} is not an amount of memory. Write 16G or 500M.")
    return f"{size}M" if size % 1024 else f"{size // 1024}G"


def _command(value: object) -> object:
    if isinstance(value, str):
        raise ValueError('a command is a list of words, with no shell: [python, train.py, --seed, "{seed}"]')
    for word in value if isinstance(value, list) else []:
        if isinstance(word, dict) and len(word) == 1:
            raise ValueError(f'put quotes around "{{{next(iter(word))}}}", or YAML reads it as a mapping.')
    return value


def _axis(value: object) -> object:
    """A list of values, in which a range stands for its numbers; or one range."""
    if isinstance(value, str) and (span := RANGE.fullmatch(value)):
        value = range(int(span[1]), int(span[2]) + 1)
    if not isinstance(value, list | range):
        return value
    values: list[object] = []
    for item in [value] if isinstance(value, range) else value:
        if isinstance(item, range) and not 0 < len(item) <= MOST_RUNS - len(values):
            raise ValueError(f"a range must rise, and stay within the limit of {MOST_RUNS:,} runs.")
        values += item if isinstance(item, range) else [item]
    return values


def _distribution(value: object) -> object:
    if isinstance(value, list) and value:
        return value
    kind, bounds = next(iter(value.items())) if isinstance(value, dict) and len(value) == 1 else ("", None)
    if kind not in ("log", "uniform", "integer"):
        raise ValueError(
            "write a list of choices, {log: [1e-4, 0.1]}, {uniform: [0, 0.5]} or {integer: [1, 4]}."
        )
    numeric = (
        isinstance(bounds, list) and len(bounds) == 2 and all(type(each) in (int, float) for each in bounds)
    )
    if not numeric or not isinstance(bounds, list) or bounds[0] >= bounds[1]:
        raise ValueError(f"{kind} takes two numbers, the lower first.")
    if kind == "log" and bounds[0] <= 0:
        raise ValueError("a log range must lie above 0.")
    if kind == "integer" and any(each != int(each) for each in bounds):
        raise ValueError("integer takes whole numbers.")
    return {kind: [int(each) if kind == "integer" else float(each) for each in bounds]}


def _metrics(value: object) -> object:
    if isinstance(value, str) and value:
        if os.path.isabs(value) or ".." in value.split("/"):
            raise ValueError("name a file in the run's own folders. Runs would share any other.")
        return value
    if not isinstance(value, dict) or value.keys() != {"pattern"} or not isinstance(value["pattern"], str):
        raise ValueError("write a file's name, tensorboard, or {pattern: 'loss=(?P<loss>\\S+)'}.")
    try:
        if not re.compile(value["pattern"]).groupindex:
            raise ValueError("the pattern must name what it finds, as in (?P<loss>\\S+).")
    except re.error as error:
        raise ValueError(f"the pattern cannot be read: {error}.") from None
    return value


def _variable(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", text) or text.startswith("CAMPAIGN_"):
        raise ValueError(f"{text!r} cannot be the name of one of your variables.")
    return text


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


Name = Annotated[str, AfterValidator(_name)]
Seeds = Annotated[list[int], BeforeValidator(_seeds)]
Time = Annotated[str, AfterValidator(_time)]
Count = Annotated[StrictInt, Field(ge=0, le=10_000)]
Positive = Annotated[StrictInt, Field(ge=1, le=MOST_RUNS)]
Names = Annotated[list[str], BeforeValidator(_listed)]
Command = Annotated[list[str], BeforeValidator(_command), Field(min_length=1)]
Goal = Literal["min", "max"]


class Section(BaseModel):
    """A part of a manifest, in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_means_absent(cls, data: object) -> object:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value is not None or key not in cls.model_fields}


class Resources(Section):
    """What one worker asks of Slurm, and how many runs share it."""

    gpus: Count | None = None
    cpus: Positive | None = None
    memory: Annotated[str, AfterValidator(_memory)] | None = None
    time: Time | None = None
    nodes: Positive | None = None  # gpus, cpus and memory are for each of them
    per_gpu: Positive = 1
    per_process: Positive = 1


class Override(Section):
    """Other settings for the cells that match `when`."""

    when: dict[str, Any]
    set: dict[str, Any] = {}
    resources: Resources = Field(default_factory=Resources)

    @model_validator(mode="before")
    @classmethod
    def _resources_are_no_parameter(cls, data: object) -> object:
        if isinstance(data, dict) and isinstance(data.get("set"), dict) and "resources" in data["set"]:
            rest = dict(data["set"])
            return {**data, "resources": rest.pop("resources"), "set": rest}
        return data


class ProjectSpec(Section):
    """Corrections to the rule for what is code. Paths and patterns start where the user submits."""

    root: str | None = None
    code: list[str] = []
    data: list[str] = []
    outputs: list[str] = []


class SearchSpec(Section):
    """An adaptive search, at each point of a group's grid."""

    trials: Annotated[StrictInt, Field(ge=1, le=10_000)]
    sampler: Literal["tpe", "random"] = "tpe"
    prune: StrictBool = False
    warmup: Count = 0
    space: Annotated[dict[str, Annotated[Any, AfterValidator(_distribution)]], Field(min_length=1)]


def layered(base: Resources, *over: Resources) -> Resources:
    for each in over:
        base = base.model_copy(update=each.model_dump(exclude_unset=True))
    return base


class Common(Section):
    """What the top level gives to every group, unless the group says otherwise."""

    seeds: Seeds = [0]
    retries: Count = 2
    interruptions: Count = 20
    timeout: Time | None = None
    resources: Resources = Field(default_factory=Resources)
    params: dict[str, Any] = {}
    note: str = ""
    site: str | None = None
    env: dict[Annotated[str, AfterValidator(_variable)], str] = {}


class GroupSpec(Common):
    """A group as the manifest gives it."""

    task: str | None = None
    command: Command | None = None
    grid: dict[str, Annotated[list[Any], BeforeValidator(_axis), Field(min_length=1)]] = {}
    overrides: list[Override] = []
    inputs: list[str] = []
    stop_signal: Literal["TERM", "INT", "USR1", "USR2", "none"] = "TERM"
    metric: str | None = None
    goal: Goal | None = None
    compare: str | None = None
    factorial: dict[str, list[Any]] = {}
    sample: Positive | None = None
    sample_seed: StrictInt = 0
    select: str | None = None
    select_goal: Goal | None = None
    defaults: dict[str, Any] = {}
    was: Name | None = None
    resumes: StrictBool = False
    cases: Annotated[list[dict[str, Any]], Field(min_length=1)] = [{}]
    exclude: list[dict[str, Any]] = []
    average_over: Names = []
    search: SearchSpec | None = None
    metrics: Annotated[Any, AfterValidator(_metrics)] = None
    needs: Names = []
    best_of: str | None = None

    @property
    def axes(self) -> dict[str, list[Any]]:
        """The values of each parameter that varies: those of the cases, and then the grid's."""
        found: dict[str, dict[str, Any]] = {}
        for case in self.cases:
            for name, value in case.items():
                found.setdefault(name, {})[repr(value)] = value
        return {name: list(values.values()) for name, values in found.items()} | self.grid

    @property
    def own_params(self) -> list[str]:
        """The parameters that the group gives itself."""
        return [*self.params, *self.axes, *(key for override in self.overrides for key in override.set)]

    @property
    def words(self) -> list[str]:
        """The texts that may hold marks."""
        return [*(self.command or []), *self.env.values()]


class Manifest(Common):
    """The whole file."""

    name: Name
    notify: Command | None = None
    project: ProjectSpec = Field(default_factory=ProjectSpec)
    groups: Annotated[dict[Name, GroupSpec], Field(min_length=1)]


def _field_type(model: Any, path: Key) -> Any:
    """The annotation at a path into nested models, lists and mappings."""
    for part in path:
        if hasattr(model, "model_fields"):
            model = model.model_fields[part].annotation if part in model.model_fields else None
        else:
            inner = [each for each in typing.get_args(model) if each is not type(None)]
            model = inner[-1] if inner else None
    return model


def _choices(annotation: Any) -> list[Any]:
    if typing.get_origin(annotation) is Literal:
        return list(typing.get_args(annotation))
    return [choice for each in typing.get_args(annotation) for choice in _choices(each)]


def explain(
    error: ValidationError, model: Any, document: Document, locate: Callable[[Key], Key]
) -> InputError:
    """The first of pydantic's complaints, in our words and with its place."""
    # A misspelt key also shows as a missing one, and the spelling is the better message.
    first = min(
        error.errors(), key=lambda each: (each["type"] != "extra_forbidden", each["type"] != "value_error")
    )
    path: Key = tuple(part for part in first["loc"] if not re.search(r"\[", str(part)))
    value = first["input"]
    if first["type"] == "extra_forbidden":
        known = getattr(_field_type(model, path[:-1]), "model_fields", {})
        message = f"unknown key. {suggest(path[-1], known)}"
    elif first["type"] == "literal_error" and (choices := _choices(_field_type(model, path))):
        message = f"{value!r} is not a choice. {suggest(value, choices)}"
    elif first["type"] == "missing":
        message = "this key is required."
    elif first["type"] == "value_error":
        message = first["msg"].removeprefix("Value error, ")
    elif first["type"] in ("model_type", "dict_type"):
        message = f"expected keys and values, not {value!r:.60}."
    else:
        message = f"{first['msg']}; got {value!r:.60}."
    return document.error(locate(path), message)


def validate(document: Document) -> Manifest:
    """The manifest, with each group holding the settings that it inherits."""
    data = {
        key: value
        for key, value in document.data.items()
        if key in Manifest.model_fields or key not in document.anchors
    }
    try:
        manifest = Manifest.model_validate(data)
    except ValidationError as error:
        raise explain(error, Manifest, document, lambda path: path) from None
    for group in manifest.groups.values():
        for key in {"seeds", "retries", "interruptions", "timeout"} - group.model_fields_set:
            setattr(group, key, getattr(manifest, key))
        group.env = manifest.env | group.env
        group.resources = layered(manifest.resources, group.resources)
    return manifest
