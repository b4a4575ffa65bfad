"""How a comparison is shown."""

from collections.abc import Iterator, Sequence

from harness.engine.conditions import Conditions
from harness.engine.result import Result
from harness.report.document import Document, Medium, Part, Section, Sentence
from harness.workflows import self_check, wording
from harness.workflows.compare import charts, page, ranking, tables

_TITLE = "allocator comparison"
_MOST_UNFOLDED = 4


def comparison_document(rows: Sequence[Result], conditions: Conditions, medium: Medium) -> Document:
    finding = Sentence(ranking.finding(rows))
    warnings = self_check.shown(self_check.carried_by(rows))
    if medium is Medium.TERMINAL:
        findings = [finding, *warnings] if len(rows) > 1 else warnings
        return Document(_TITLE, findings, list(_by_device(rows)), tables.legend(rows))
    if medium is Medium.MARKDOWN:
        return Document(_TITLE, [finding, *warnings], list(_by_trace(rows)))
    devices = " and ".join(dict.fromkeys(row.device for row in rows))
    note = (
        f"Replayed on {devices}{wording.under(conditions)}. A policy marked \u2020 had foresight: "
        "it saw every lifetime before placing the first."
    )
    return Document(_TITLE, [finding, *warnings], list(page.sections(rows)), [note])


def _by_device(rows: Sequence[Result]) -> Iterator[Section]:
    parts = tables.waste_parts(rows)
    for device in dict.fromkeys(row.device for row in rows):
        sections = []
        for group in ranking.by_trace(row for row in rows if row.device == device):
            messages = [
                Sentence(f"{row.allocator} ({row.outcome}): {message}", tables.TONES[row.outcome])
                for row in group
                if (message := self_check.own_message(row))
            ]
            shown: list[Part] = [tables.marked_table(group, parts), *messages]
            sections.append(Section(group[0].trace, shown, caption=tables.caption(group[0])))
        yield Section(f"Device: {device}", sections)


def _by_trace(rows: Sequence[Result]) -> Iterator[Section]:
    parts, groups = tables.waste_parts(rows), ranking.by_trace(rows)
    for group in groups:
        yield Section(
            f"{group[0].trace} on {group[0].device}",
            [tables.trace_table(group, parts)],
            caption=tables.caption(group[0]),
            folded=len(groups) > _MOST_UNFOLDED,
        )


def over_time(groups: page.Groups) -> Iterator[Section]:
    """For each group of one trace's rows: the curves, and what each peak is made of."""
    names = charts.series_names([row for group in groups for row in group])
    yield from page.timelines(groups, names)
    yield page.splits(groups, names)
