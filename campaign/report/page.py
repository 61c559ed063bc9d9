"""Laying sections out as a page, and that page as HTML and Markdown."""

from __future__ import annotations

import base64
import re
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import jinja2

from campaign.report import markup
from campaign.report.document import Block, Code, Figure, Finding, Section, Table, Text
from campaign.report.words import plain


@dataclass
class Problem:
    """A part of the report that could not be made."""

    message: str
    trace: str


@contextmanager
def guarded(problems: list[Problem], what: str) -> Iterator[None]:
    """A fault in one part must not cost the reader the others."""
    try:
        yield
    except (Exception, SystemExit) as error:
        message = f"{what} could not be made: {type(error).__name__}: {error}"
        problems.append(Problem(markup.line(message), traceback.format_exc()))


@dataclass
class Item:
    """One block, ready to be shown."""

    kind: str  # heading, text, finding, warning, code, table or figure
    text: str
    name: str = ""  # of its anchor and its files
    level: int = 0
    number: int = 0
    grid: markup.Grid | None = None  # for the HTML
    extract: markup.Grid | None = None  # for Markdown, which cannot fold or filter
    folded: bool = False
    image: str = ""  # the SVG in base 64
    width: float = 0


@dataclass
class Page:
    """A whole report: the first screen, the items below it, and the files beside it."""

    title: str
    note: str  # the manifest's own words
    problems: list[Problem]
    summary: list[str] = field(default_factory=list)  # the first screen's sentences
    picture: Item | None = None
    items: list[Item] = field(default_factory=list)
    # By group, or "" for the whole campaign: each sentence with the heading that it rests on.
    findings: dict[str, list[tuple[str, Item]]] = field(default_factory=lambda: {"": []})
    files: dict[str, bytes] = field(default_factory=dict)
    _names: Counter[str] = field(default_factory=Counter)
    _numbers: Counter[str] = field(default_factory=Counter)

    def _name(self, kind: str, group: str, name: str) -> str:
        """A name that is safe in a path, a link and a LaTeX label, and that nothing else of its kind has."""
        words = name if name.startswith(group) else f"{group}-{name}"
        stem = slug = re.sub(r"[^a-z0-9]+", "-", words.lower()).strip("-")[:80] or kind
        while self._names[f"{kind}/{slug}"]:
            self._names[f"{kind}/{stem}"] += 1
            slug = f"{stem}-{self._names[f'{kind}/{stem}']}"
        self._names[f"{kind}/{slug}"] += 1
        return slug

    def _numbered(self, item: Item) -> None:
        self._numbers[item.kind] += 1
        item.number = self._numbers[item.kind]
        self.items.append(item)

    def lead_with(self, figure: Figure) -> None:
        """Make this the first screen's picture. Call it before `add`."""
        self._figure(figure, self._name("figure", "", figure.name))
        self.picture = self.items.pop()

    def add(self, section: Section, level: int = 2, group: str = "") -> None:
        group = section.group or group
        title = markup.line(section.title)
        heading = Item("heading", title, self._name("section", group, title), min(level, 6))
        self.items.append(heading)
        for block in section.blocks:
            with guarded(self.problems, f"'{getattr(block, 'name', 'A part')}' of the section '{title}'"):
                self._block(block, heading, group)

    def _block(self, block: Block, heading: Item, group: str) -> None:
        match block:
            case Section():
                self.add(block, heading.level + 1, group)
            case Finding():
                self.findings.setdefault(group, []).append((markup.line(block.text), heading))
                self.items.append(Item("finding", markup.line(block.text)))
            case Text():
                self.items.append(Item("warning" if block.warning else "text", markup.line(block.text)))
            case Code():
                self.items.append(Item("code", plain(block.text)))
            case Table():
                self._table(block, self._name("table", group, block.name))
            case Figure():
                self._figure(block, self._name("figure", group, block.name))
            case _:
                raise TypeError(f"a section cannot hold a {type(block).__name__}")

    def _table(self, table: Table, name: str) -> None:
        grid = markup.grid(table)
        self.files[f"tables/{name}.csv"] = encoded(
            markup.csv_text(table.frame if table.data is None else table.data)
        )
        self.files[f"tables/{name}.tex"] = encoded(markup.latex_table(name, table.caption, grid))
        whole = markup.grid(table, markup.MOST_HTML_ROWS) if grid.cut else grid
        caption = markup.line(table.caption)
        self._numbered(Item("table", caption, name, grid=whole, extract=grid, folded=table.folded))

    def _figure(self, figure: Figure, name: str) -> None:
        from campaign.report.drawing import render

        svg, pdf = render(figure)
        self.files |= {f"figures/{name}.svg": svg, f"figures/{name}.pdf": pdf}
        image = base64.b64encode(svg).decode()
        self._numbered(Item("figure", markup.line(figure.caption), name, image=image, width=figure.width))

    def html(self) -> str:
        loader = jinja2.PackageLoader("campaign.report", "")
        environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
        return environment.get_template("report.html.j2").render(page=self)

    def markdown(self) -> str:
        text = markup.markdown
        warnings = filter(None, [self.note, *(problem.message for problem in self.problems)])
        parts = [f"# {text(self.title)}", *(f"> **{text(warning)}**" for warning in warnings)]
        parts.append("\n".join(f"- {text(sentence)}" for sentence in self.summary))
        parts += map(_markdown, filter(None, [self.picture, *self.items]))
        return "\n\n".join(parts) + "\n"


def _markdown(item: Item) -> str:
    if item.kind == "code":
        return markup.markdown_code(item.text)
    text = markup.markdown(item.text)
    if item.extract:
        text = markup.markdown(f"{item.text} {item.extract.cut}")
        links = f"([CSV](tables/{item.name}.csv), [LaTeX](tables/{item.name}.tex))"
        return f"**Table {item.number}.** {text} {links}\n\n{markup.markdown_table(item.extract)}"
    if item.kind == "figure":
        image = f"![Figure {item.number}](figures/{item.name}.svg)"
        return f"{image}\n\n**Figure {item.number}.** {text} ([PDF](figures/{item.name}.pdf))"
    return {"heading": f"{'#' * item.level} {text}", "warning": f"> **{text}**"}.get(item.kind, text)


def encoded(text: str) -> bytes:
    return text.encode(errors="replace")  # a file name in a parameter may hold bytes that are no text
