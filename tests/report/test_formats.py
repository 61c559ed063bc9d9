import csv
import html
import io
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_results import add, empty, fail, log, of_values
from markdown_it import MarkdownIt

from campaign.report import Figure, Finding, Section, Table, Text, markup
from campaign.state.records import Group

AWKWARD = ["=1+1", "<script>x</script>", r"$\\bad{ 50% & #_^~$", "_a|b_ [c](d) *e*", "[≤ σ ±2 °C] --"]


def test_a_spreadsheet_sees_no_formula_and_every_number():
    values = ["=1+1", "+a", "-a", "@a", "\t=a", " =a", "-1+1", "-1.5", "-1e-3", -2.5, 'a,"b"\nc', None]
    rows = list(csv.reader(io.StringIO(markup.csv_text(pd.DataFrame({"=h": values, "n": -1 / 3})))))
    guarded = ["'" + text for text in ["=h", *values[:7]]]
    assert [row[0] for row in rows] == [*guarded, "-1.5", "-1e-3", "-2.5", 'a,"b"\nc', ""]
    assert float(rows[1][1]) == -1 / 3


@given(st.text("ab1 \\`*_[]()<>|&~$#-+=.!;\n", max_size=12))
def test_markdown_shows_any_text_as_it_is(text):
    shown = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markup.markdown(text))
    expected = html.escape(markup.line(text))
    assert shown == (f"<p>{expected}</p>\n" if expected else "")


def test_a_log_cannot_close_its_code_block():
    shown = MarkdownIt().render(markup.markdown_code("```\n# heading"))
    assert "<h1>" not in shown and "# heading" in shown


@pytest.fixture(scope="module")
def awkward(tmp_path_factory, collect):
    group = Group("../<g>", "", {"<axis>": AWKWARD}, "$loss_%", compare="<axis>", note="<i>note</i>")
    results = add(empty(tmp_path_factory.mktemp("awkward")), group, [1, 2], lambda seed, **_: -seed)
    for run in results.runs:
        log(results, run, [100, 0.01])
    fail(results, results.runs[0], "error", "<img src=x>: \x00bad", "</pre><script>")
    return collect(results, figures=True)


def test_users_text_stays_text_in_html_and_figures(awkward):
    page = awkward.text("report.html")
    assert "&lt;script&gt;x" in page and not any(
        tag in page for tag in ("<script>x", "</pre><script", "<i>", "<img src=x", "\x00")
    )
    for name in ("seeds", "curves"):
        texts = list(ElementTree.parse(awkward.path / f"figures/g-{name}.svg").getroot().itertext())
        assert all(any(text.startswith(f"<axis>={value}") for text in texts) for value in AWKWARD)
        assert not any("mathdefault" in text for text in texts)
    assert {path.name for path in awkward.path.iterdir() if path.is_dir()} == {"tables", "figures"}


def test_latex_by_hand():
    assert markup.latex(r"a_b 5% \x -1.5 x-1 [σ]") == r"a\_b 5\% \textbackslash{}x $-$1.5 x-1 {[}$\sigma${]}"


def test_the_latex_tables_and_figures_compile(awkward, tmp_path, program):
    body = [rf"\input{{{path}}}\clearpage" for path in awkward.path.glob("tables/*.tex")]
    body += [rf"\includegraphics{{{path}}}" for path in awkward.path.glob("figures/*.pdf")]
    lines = [
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}",
        *body,
        r"\end{document}",
    ]
    (tmp_path / "paper.tex").write_text("\n".join(lines))
    command = [program("pdflatex"), "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]


def mine(results):
    table = pd.DataFrame({"name": ["x", "y"], "share": [0.25, float("nan")]})
    blocks = [
        Finding("Mine is best."),
        Table("shares", "Shares.", table, {"share": ".0%"}, bold={(0, "share")}),
        Table("shares", "The same name again.", table),
        Figure("line", "A line.", lambda figure: figure.add_subplot().plot([1, 2])),
    ]
    yield Section("My section", blocks, group="g")


def test_one_description_gives_every_format(tmp_path, collect):
    report = collect(of_values(tmp_path, {"aa": [None]}), {"mine": mine}, figures=True)
    assert report.page.findings["g"][-1][0] == "Mine is best."
    assert "### My section" in report.text("report.md") and "| x | **25%** |\n| y | – |" in report.text(
        "report.md"
    )
    assert "<b>25%</b>" in report.text("report.html") and r"\textbf{25\%}" in report.text(
        "tables/g-shares.tex"
    )
    assert [row["share"] for row in report.rows("tables/g-shares-2.csv")] == ["0.25", ""]
    assert (report.path / "figures/g-line.pdf").exists()


def test_collecting_again_gives_the_same_bytes_and_removes_only_its_own_leftovers(tmp_path, collect):
    def snapshot():
        return {path: path.read_bytes() for path in results.folder.report.rglob("*") if path.is_file()}

    results = of_values(tmp_path, {"aa": [1, 2]})
    report = collect(results, figures=True)
    (report.path / "figures/my-edit.svg").write_text("mine")
    before = snapshot()
    collect(results, {"mine": mine})
    assert len(snapshot()) > len(before)
    collect(results, figures=True)
    assert snapshot() == before


def test_a_failing_part_costs_nothing_else(tmp_path, collect):
    def broken(results):
        yield Section("Kept", [Figure("bad", "", lambda figure: 1 / 0), "no block", Text("Still here.")])
        raise KeyError("gone")

    hooks = {
        "broken": broken,
        "exits": lambda results: exit(3),
        "wrong": lambda results: ["text"],
        "mine": mine,
    }
    report = collect(of_values(tmp_path, {"aa": [None]}), hooks, figures=True, problems=5)
    text = report.text("report.md")
    assert "Still here." in text and "My section" in text and "## Methods" in text
    assert text.index("hook 'broken' could not be made: KeyError: 'gone'") < text.index("## g")


def test_the_manuals_example_works(tmp_path, collect):
    manual = (Path(__file__).parents[2] / "docs/report.md").read_text(encoding="utf-8")
    example = {}
    exec(manual.split("```python")[1].split("```")[0], example)
    group = Group("g", "mylab.train:train", {"model": ["wide", "deep"]}, compare="model")
    results = add(empty(tmp_path), group, [1, 2], lambda seed, model: {"epochs": 10.0 * seed})
    report = collect(results, {"mylab": example["sections"]}, figures=True)
    assert "trains for 15.00 epochs" in report.findings and "deep" in report.text("figures/g-epochs.svg")
