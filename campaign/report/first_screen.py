"""The top of the report, which the terminal prints too: at most six sentences, and one picture."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath

from campaign.report.analysis import Analysis
from campaign.report.document import Figure
from campaign.report.sections import curves, failures, plots, provenance, rivals, tuning
from campaign.report.sections.across import Meeting
from campaign.report.words import capital, listed, sentence, shorten
from campaign.state.records import UNFINISHED
from campaign.state.results import Results
from campaign.units import count

MOST_SENTENCES = 6


def _data(analysis: Analysis) -> Iterator[str]:
    """The study's words, or else the names of the files that the runs' parameters point to."""
    if analysis.study.data:
        yield analysis.study.data
        return
    for run in analysis.runs:
        for name in run.attempts[-1].data if run.attempts else ():
            yield PurePath(str(run.params.get(name, name))).name


def _telling(analyses: Sequence[Analysis]) -> Sequence[Analysis]:
    """Beside groups that name a metric, one that names none is only a step, such as preparing the data."""
    return [each for each in analyses if each.metric] or analyses


def _what(results: Results, analyses: Sequence[Analysis]) -> str:
    seeds = {each: len({run.seed for run in each.runs}) for each in _telling(analyses)}

    def design(analysis: Analysis) -> str:
        group, parts = analysis.group, []
        if analysis in seeds and (axes := [axis for axis, values in group.grid.items() if len(values) > 1]):
            size = count(len(analysis.cells), "trial" if group.search else "setting")
            parts.append(f"{size} of {shorten(' × '.join(axes), 80)}")
        if group.average_over:
            parts.append(f"averaged over {listed(group.average_over)}")
        if analysis in seeds and len(set(seeds.values())) > 1:
            parts.append(("with " if parts else "") + count(seeds[analysis], "seed"))
        return group.name + (f" ({' '.join(parts)})" if parts else "")

    text = f"{count(len(results.runs), 'run')}"
    if analyses:
        text += f" of {listed(map(design, analyses), 4)}"
    if len(set(seeds.values())) == 1:
        text += f", with {count(max(seeds.values()), 'seed')}"
    data = dict.fromkeys(name for each in analyses for name in _data(each))
    return f"{text}, on {listed(data, 3)}" if data else text


def _caveats(results: Results, analyses: Sequence[Analysis]) -> str:
    """What weakens every claim below."""
    found = []
    if any(run.state in UNFINISHED for run in results.runs):
        found.append("the campaign is unfinished, so all this may change")
    found += dict.fromkeys(text for each in analyses for text in each.study.caveats)
    counts = [curves.still_improving(each) for each in _telling(analyses)]
    if improving := sum(each[0] for each in counts):
        known = count(sum(each[1] for each in counts), "run")
        were = "was" if improving == 1 else "were"
        found.append(f"{improving:,} of {known} {were} still improving at the last epoch")
    found += [text for each in analyses for text in provenance.caveats(each)][:3]
    return f"Take care: {'; '.join(found)}" if found else ""


def _claims(analyses: Sequence[Analysis], meetings: Sequence[Meeting]) -> Iterator[tuple[str, str]]:
    """The most important first: each claim, and what follows it if there is room."""
    for meeting in meetings:
        yield meeting.claim
    for analysis in sorted(_telling(analyses), key=lambda each: not each.rankings):
        lead, rest = rivals.claim(analysis)
        source = f" which repeats the winner of {analysis.group.best_of}," if analysis.group.best_of else ""
        yield f"In {analysis.group.name},{source} {lead}", rest


def sentences(results: Results, analyses: Sequence[Analysis], meetings: Sequence[Meeting]) -> list[str]:
    opening = [text for text in (_what(results, analyses), _caveats(results, analyses)) if text]
    room = MOST_SENTENCES - len(opening) - 1
    told = list(_claims(analyses, meetings))[:room]
    spare, middle = room - len(told), []
    for lead, rest in told:
        if rest and spare:
            middle += [lead, capital(rest)]
            spare -= 1
        else:
            middle.append("; ".join(filter(None, [lead, rest])))
    return [sentence(text) for text in (*opening, *middle, failures.summary(results, analyses))]


def picture(analyses: Sequence[Analysis], meetings: Sequence[Meeting]) -> Figure | None:
    """The picture of the first claim."""
    first = next((each for each in analyses if each.rankings), None)
    if first and not meetings and first.group.select and (figure := tuning.by_parameter(first, most=3)):
        return replace(figure, name="summary")
    if not (rankings := meetings[0].rankings if meetings else first.rankings if first else []):
        return None
    strips = 10 if len(rankings) <= 2 else 5 if len(rankings) <= 4 else 3
    return plots.ranking_figure("summary", rankings, strips, most_panels=6)
