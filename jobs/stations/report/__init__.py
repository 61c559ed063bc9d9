"""The station study's sections of a report. They read the runs' summaries, never the data or a model."""

from __future__ import annotations

from collections.abc import Iterator

from campaign import Results
from campaign.report import Section, Study
from campaign_jobs.naming import task_of
from campaign_jobs.stations.report import detection, overview, places, rates, regression, study
from campaign_jobs.stations.report.contests import Contest, read_contests
from campaign_jobs.stations.task import TASK_NAMES


def sections(results: Results) -> Iterator[Section | Study]:
    contests: list[Contest] = []
    for group in results.groups.values():
        if task_of(group) not in TASK_NAMES:
            continue
        verdict = ""
        if list(group.grid) == ["lr"]:
            section, verdict = rates.section(results, group.name)
            yield section
        found, problems = read_contests(results, group)
        contests += found
        yield study.describe(results, group, found, verdict)
        if problems:
            yield Section("Left out of the station analysis", problems, group.name)
        if not (scored := [contest for contest in found if contest.scored]):
            continue
        if task_of(group) == "stations.regression":
            yield from regression.sections(results, scored)
            yield places.section(scored)
        else:
            for contest in scored:
                yield from detection.sections(results, contest, alone=len(scored) == 1)
        yield overview.models(scored)
    yield from overview.sections(results, contests)
