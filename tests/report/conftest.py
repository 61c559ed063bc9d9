import csv
import os
import shutil

import pytest

from campaign.report.build import write


class Report:
    def __init__(self, results, hooks, others):
        self.page = write(results, hooks, others)
        self.path = results.folder.report
        self.summary = "\n".join(self.page.summary)
        self.findings = "\n".join(text for found in self.page.findings.values() for text, _ in found)

    def text(self, name):
        return (self.path / name).read_text(encoding="utf-8")

    def rows(self, name, **where):
        with (self.path / name).open(encoding="utf-8", newline="") as file:
            return [row for row in csv.DictReader(file) if where.items() <= row.items()]

    def row(self, name, /, **where):
        (only,) = self.rows(name, **where)
        return only


@pytest.fixture(scope="session")
def collect():
    """Write a report. Figures take most of the time, so only the tests that ask for them get them."""

    def collect(results, hooks=None, figures=False, problems=0, others=()):
        with pytest.MonkeyPatch.context() as patch:
            if not figures:
                patch.setattr("campaign.report.drawing.render", lambda figure: (b"", b""))
            report = Report(results, hooks, others)
        assert len(report.page.problems) == problems, [problem.trace for problem in report.page.problems]
        assert len(report.page.summary) <= 6
        return report

    return collect


@pytest.fixture(scope="session")
def program():
    """The path of a program that a test needs. In CI, the lack of one is a failure."""

    def find(name):
        if not (path := shutil.which(name)):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
        return path

    return find
