"""How a comparison is shown."""

from collections.abc import Iterator, Sequence

from harness.engine.conditions import Conditions
from harness.engine.result import Result
from harness.report.document import (
    Document,
    Gallery,
    Medium,
    Part,
    Picture,
    Section,
    Sentence,
)
from harness.report.series import SPLIT_COLOURS
from harness.workflows import self_check, wording
from harness.workflows.compare import charts, ranking, tables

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
    return Document(_TITLE, [finding, *warnings], list(_page(rows)), [note])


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


def _page(rows: Sequence[Result]) -> Iterator[Section]:
    """Memory is drawn from the first device's rows."""
    memory, names = ranking.on_device(rows), charts.series_names(rows)
    overview = "Memory, device calls and time for each policy"
    headings = {spec: series.name.replace("\u00a0", " ") for spec, series in names.items()}
    yield Section(
        "Ranking",
        [
            Picture(charts.overview(rows, names), overview, file="overview.png"),
            tables.ranking_table(memory),
            Section("Trace by trace", [tables.heat_table(memory, headings)]),
        ],
        note="Peak reserved over peak live bytes; 1.00x is the least possible. The best plan is "
        "the smallest that a planner found for the trace; it holds all its blocks throughout, so "
        "on textures a policy that releases them can be below it. A policy that served fewer "
        "traces is ranked after the others, since its mean covers different work.",
    )
    yield from over_time(ranking.by_trace(memory))
    if trade_off := charts.trade_off(memory, names):
        yield Section(
            "Memory against device calls",
            [Picture(trade_off, "Memory against device calls")],
            note="Lower left is better. Small marks are traces, and large ones their geometric "
            "mean. A policy that reuses nothing wastes nothing itself, because the driver absorbs "
            "its fragmentation; it pays in calls.",
        )
    yield Section(
        "All rows",
        list(_by_trace(rows)),
        note="Time is the median of the repeats, \u00b1 half their range. The CSV beside a report "
        "holds the exact figures.",
    )


def over_time(groups: Sequence[Sequence[Result]]) -> Iterator[Section]:
    """For each group of one trace's rows: the curves, and what each peak is made of."""
    rows = [row for group in groups for row in group]
    names = charts.series_names(rows)
    timelines = [
        Picture(
            chart, "Reserved and live bytes over time", group[0].trace, tables.caption(group[0])
        )
        for group in groups
        if (chart := charts.timeline(group, names))
    ]
    if timelines:
        yield Section(
            "Reserved against live bytes over time",
            [Gallery(timelines)],
            note="The grey area is what the program asked for. Each line is what a policy held "
            "from the device; = marks a policy whose line is the one above it.",
        )
    splits = [
        Picture(charts.split(group, names), "The split of each policy's peak", group[0].trace)
        for group in groups
    ]
    parts = ("live", *tables.waste_parts(rows))
    unsplit = any(row.outcome == "ok" and row.cached_bytes is None for row in rows)
    hatched = " Hatching is waste of a kind that cannot be seen from outside." if unsplit else ""
    yield Section(
        "The split of each peak",
        [Gallery(splits, [(SPLIT_COLOURS[part], part, tables.SPLIT[part]) for part in parts])],
        note="What the reserved bytes were doing when they first peaked. For a policy with "
        "foresight, that moment is the live peak. A pool may peak when little is live, and then "
        f"shows as cached much that it needs at other times.{hatched}",
    )
