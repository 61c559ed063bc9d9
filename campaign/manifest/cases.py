"""A group's `cases`, from a CSV file as a spreadsheet saves it."""

from __future__ import annotations

import csv
import io
import json
import re
from pathlib import Path
from typing import Any

from campaign.errors import InputError
from campaign.manifest.document import AMBIGUOUS, MOST_BYTES, scalar

DECIMAL_COMMA = re.compile(r"[-+]?[0-9]+,[0-9]+([eE][-+]?[0-9]+)?")
THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}([., \xa0'][0-9]{3})+([.,][0-9]+)?")


def read(path: Path) -> list[dict[str, Any]]:
    """A row for each case, under a row of parameter names. An empty cell leaves its parameter alone."""
    if not path.is_file():
        raise InputError(f"there is no file {path}.")
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path.name} is over the limit of {MOST_BYTES >> 20} MB.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path.name} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    heading = next((line for line in text.splitlines() if line.strip()), "")
    delimiter = max(",;\t", key=heading.count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    names: list[str] = []
    cases = []
    bare: dict[str, tuple[int, str]] = {}  # by column, its first text with no quotes, and the line of that
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if not any(cells) or (not names and cells[0].startswith("sep=")):
                continue
            if not names:
                names = _names(cells)
            else:
                cases.append(_case(names, cells, delimiter))
                for name, cell in zip(names, cells, strict=False):
                    if cases[-1].get(name) == cell:
                        bare.setdefault(name, (reader.line_num, cell))
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path.name}, line {reader.line_num}: {error}") from None
    if not cases:
        raise InputError(f"{path.name} has no row under its headings.")
    # Such as #DIV/0!, (0.25) or a row of units: a run would get that as its parameter.
    for name, (line, cell) in bare.items():
        if any(type(case.get(name)) in (int, float) for case in cases):
            raise InputError(
                f"{path.name}, line {line}: {name} is a number in other rows, but here it is {cell!r}. "
                f'If you mean that text, type "{cell}" with the quotes.'
            )
    return cases


def _names(cells: list[str]) -> list[str]:
    for name in filter(None, cells):
        if not re.fullmatch(r"[+~]*[^\W\d][\w./@-]*", name):
            raise ValueError(f"{name!r} cannot be a parameter. The first row must name one in each column.")
        if cells.count(name) > 1:
            raise ValueError(f"the heading {name!r} is repeated.")
    return cells


def _case(names: list[str], cells: list[str], delimiter: str) -> dict[str, Any]:
    if cells == names:
        raise ValueError("the headings are repeated here. Remove this row.")
    case = {}
    for number, cell in enumerate(cells):
        if cell and not any(names[number : number + 1]):
            raise ValueError(f"{cell!r} stands in a column with no heading.")
        if cell:
            case[names[number]] = _value(cell, delimiter)
    return case


def _value(text: str, delimiter: str) -> Any:
    if text.startswith(("[", "{", '"')):
        return json.loads(text)
    if delimiter == ";" and DECIMAL_COMMA.fullmatch(text) and not THOUSANDS.fullmatch(text):
        return float(text.replace(",", "."))  # semicolons are how spreadsheets make room for decimal commas
    plain_decimal = delimiter != ";" and re.fullmatch(r"[-+]?[0-9]+\.[0-9]+", text)
    if DECIMAL_COMMA.fullmatch(text) or (THOUSANDS.fullmatch(text) and not plain_decimal):
        raise ValueError(f"{text} is ambiguous. Write it with a decimal point, and no mark for thousands.")
    if AMBIGUOUS.fullmatch(text):
        raise ValueError(
            f'{text} could be a number or text. Write {scalar(text)}, or type "{text}" with the quotes.'
        )
    return scalar(text.replace("\u2212", "-") if re.fullmatch(r"\u2212[0-9.eE+-]+", text) else text)
