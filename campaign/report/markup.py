"""Tables and text as CSV, Markdown and LaTeX. Whatever a user's text holds, it stays text."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from campaign.report.document import Table
from campaign.report.words import BLANK, common_style, plain, shorten
from campaign.units import label

MOST_ROWS = 60  # in Markdown and LaTeX
MOST_HTML_ROWS = 1_000
MOST_COLUMNS = 24
MOST_CHARACTERS = 300

FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
NUMERAL = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
# What is set flush right and sorted as a number: "1,200", "-3%", "2.1 ± 0.3", "0.2 to 0.4", or a blank.
FIGURES = re.compile(rf"|{BLANK}|[+-]?\d[\d,.]*(e[+-]\d+)?%?(( ± | to | of | \().*)?")
# An underscore inside a word is no emphasis, so test_mae can be found by a search of the file.
MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=](?!\d)|(?<=^\d)[.)](?= |$)")
LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*`"},  # these could join what stands before them
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "−": "$-$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "≈": r"$\approx$",
    "≠": r"$\neq$",
    "√": r"$\surd$",
    "∞": r"$\infty$",
    "⁻": "$^-$",
    **{digit: f"$_{at}$" for at, digit in enumerate("₀₁₂₃₄₅₆₇₈₉")},
    **{
        letter: "$\\" + unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda") + "$"
        for letter in "αβγδεζηθικλμνξπρστυφχψω"
    },
    **{letter: "$\\" + unicodedata.name(letter).split()[-1].title() + "$" for letter in "ΓΔΘΠΣΦΨΩ"},
}


def _absent(value: object) -> bool:
    return value is None or value is pd.NA or value is pd.NaT or (isinstance(value, Real) and value != value)


def csv_cell(value: Any) -> Any:
    """A value as a CSV field that no spreadsheet takes for a formula."""
    if _absent(value):
        return ""
    if isinstance(value, list | dict | tuple):
        value = label(value)
    if isinstance(value, str) and FORMULA.match(value) and not NUMERAL.fullmatch(value):
        return "'" + value  # a spreadsheet would run it
    return value


def _csv_column(series: pd.Series[Any]) -> list[Any]:
    """`csv_cell` for a whole column. Most hold only numbers, or texts that need no care."""
    values = series.tolist()
    if series.dtype in (np.float64, np.int64):
        return [value if value == value else "" for value in values]
    if set(map(type, values)) == {str} and not any(map(FORMULA.match, set(values))):
        return values
    return [csv_cell(value) for value in values]


def csv_text(frame: pd.DataFrame) -> str:
    """Numbers keep all their digits, and a missing value is an empty field."""
    columns = [_csv_column(series) for _, series in frame.items()]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(csv_cell(str(name)) for name in frame.columns)
    writer.writerows(zip(*columns, strict=True))
    return text.getvalue()


def line(text: object) -> str:
    return " ".join(plain(text).split())


@dataclass(frozen=True)
class Grid:
    """A table as people see it."""

    headings: list[str]
    numeric: list[bool]
    rows: list[list[tuple[str, bool]]]  # each cell's text, and whether it is bold
    cut: str  # says what only the CSV has


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _shown(values: list[Any], spec: str | None) -> list[str]:
    common = common_style(
        float(each) for each in values if _is_number(each) and not isinstance(each, Integral)
    )

    def show(value: Any) -> str:
        if _absent(value):
            return BLANK
        if isinstance(value, bool | np.bool_):
            return "yes" if value else "no"
        if _is_number(value):
            return format(value, spec or ("d" if isinstance(value, Integral) else common))
        return shorten(line(label(value) if isinstance(value, list | dict) else value), MOST_CHARACTERS)

    return [show(value) for value in values]


def grid(table: Table, most_rows: int = MOST_ROWS) -> Grid:
    """Format a table's first rows. A column with nothing in it is left out."""
    frame, bold = table.frame, set(table.bold)
    headings, numeric, columns = [], [], []
    for name, series in frame.iloc[:most_rows, :MOST_COLUMNS].items():
        values = series.tolist()
        texts = _shown(values, table.formats.get(str(name)))
        if set(texts) - {"", BLANK} or not texts:
            headings.append(line(name))
            numeric.append(all(map(FIGURES.fullmatch, texts)))
            columns.append([(text, (row, name) in bold) for row, text in enumerate(texts)])
    limits = zip(frame.shape, (most_rows, MOST_COLUMNS), ("rows", "columns"), strict=True)
    cuts = [f"{most} of {size:,} {what}" for size, most, what in limits if size > most]
    cut = f"The first {' and '.join(cuts)}; the CSV has all." if cuts else ""
    return Grid(headings, numeric, [list(row) for row in zip(*columns, strict=True)], cut)


def markdown(text: str) -> str:
    return re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", MARKDOWN.sub(r"\\\g<0>", line(text)))


def markdown_code(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def markdown_table(shown: Grid) -> str:
    rows = [
        [markdown(heading) for heading in shown.headings],
        ["--:" if right else "---" for right in shown.numeric],
    ]
    rows += [
        [f"**{markdown(text)}**" if bold and text else markdown(text) for text, bold in row]
        for row in shown.rows
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def latex(text: str) -> str:
    escaped = "".join(LATEX.get(character, character) for character in line(text))
    return re.sub(r"(?<![\w.-])-(?=\d)", "$-$", re.sub("-(?=-)", "-{}", escaped))


def latex_table(name: str, caption: str, shown: Grid) -> str:
    rows = [
        [rf"\textbf{{{latex(text)}}}" if bold else latex(text) for text, bold in row] for row in shown.rows
    ]
    # Long remarks wrap, or the whole table would shrink to fit them.
    aligned = [
        "r" if right else "p{5cm}" if any(len(row[at][0]) > 40 for row in shown.rows) else "l"
        for at, right in enumerate(shown.numeric)
    ]
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs,graphicx}.",
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{latex(f'{caption} {shown.cut}')}}}",
            rf"\label{{tab:{name}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{''.join(aligned) or 'l'}}}",
            r"\toprule",
            " & ".join(map(latex, shown.headings)) + r" \\",
            r"\midrule",
            *(" & ".join(row) + r" \\" for row in rows),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
            "",
        ]
    )
