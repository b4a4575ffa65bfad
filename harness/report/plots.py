"""The plots of a comparison. Call them inside `style.drawing()`."""

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from harness.engine.result import Result
from harness.report import style, text
from harness.report.style import Look
from harness.workflows.compare import ranking
from harness.workflows.compare.ranking import Standing

Looks = Mapping[str, Look]


def looks_for(rows: Sequence[Result]) -> dict[str, Look]:
    foresight = {row.allocator for row in rows if row.foresight}
    names = text.short_names((row.allocator for row in rows), 28)
    return {
        spec: Look.nth(index, name + "\u00a0\u2020" * (spec in foresight))
        for index, (spec, name) in enumerate(names.items())
    }


def overview(rows: Sequence[Result], looks: Looks) -> Figure:
    """Memory, device calls and time side by side, in the order of the ranking."""
    memory = ranking.on_device(rows)
    standings, total = ranking.rank(memory), len({row.trace for row in memory})
    timed_device = next((row.device for row in rows if row.device != "sim"), rows[0].device)
    timed = {s.allocator: s for s in ranking.rank(ranking.on_device(rows, timed_device))}
    panels: list[tuple[str, Callable[[Standing], float | None], Callable[[float], str]]] = [
        ("Reserved / live bytes", Standing.overhead, text.ratio),
        ("Device calls per allocation", lambda s: s.calls_per_allocation, "{:.3f}".format),
        (
            f"Time per allocation ({'simulated' if timed_device == 'sim' else 'OpenCL'})",
            lambda s: timed[s.allocator].seconds_per_allocation if s.allocator in timed else None,
            text.duration,
        ),
    ]
    figure = Figure(figsize=(11, 0.85 + 0.36 * len(standings)), layout="constrained")
    all_axes = figure.subplots(1, 3, sharey=True)
    places = range(len(standings))
    for axes, (title, figure_of, label) in zip(all_axes, panels, strict=True):
        values = [figure_of(standing) or 0 for standing in standings]
        bars = axes.barh(places, values, 0.66, color=[looks[s.allocator].colour for s in standings])
        axes.bar_label(bars, [label(v) if v else "" for v in values], padding=4)
        axes.set(title=title, xlim=(0, max(values) * 1.25 or 1), xticks=[])
        axes.spines["bottom"].set_visible(False)
        axes.tick_params(length=0, labelcolor=style.INK)
    names = [looks[s.allocator].name + _coverage(s, memory, total) for s in standings]
    all_axes[0].set_yticks(places, names)
    all_axes[0].invert_yaxis()
    footnote = f"Geometric means over the traces served, of {total}; less is better."
    footnote += "  \u2020 had foresight." * any(standing.foresight for standing in standings)
    figure.supxlabel(footnote, fontsize=8, color=style.MUTED)
    return figure


def _coverage(standing: Standing, rows: Sequence[Result], total: int) -> str:
    own = (row.outcome for row in rows if row.allocator == standing.allocator)
    faults = Counter(outcome for outcome in own if outcome in ("invalid", "error"))
    notes = "".join(f", {count} {outcome}" for outcome, count in faults.items())
    return f" ({len(standing.rows)} of {total} traces{notes})" * (len(standing.rows) < total)


def timeline(group: Sequence[Result], looks: Looks) -> Figure | None:
    """One trace's live bytes, and each policy's reserved bytes, over the events."""
    curves = [(looks[r.allocator], r.detail.curve) for r in group if r.detail.curve is not None]
    if not curves:
        return None
    top = max(1, *(max(curve.reserved.max(), curve.live.max()) for _, curve in curves))
    live = group[0].peak_live_bytes
    logarithmic = 0 < 12 * live < int(top)
    unit, scale = style.size_unit(live if logarithmic else top)

    figure = Figure(figsize=(5.6, max(2.6, 0.19 * len(curves) + 0.6)))
    axes = figure.add_axes((0.11, 0.17, 0.53, 0.79))
    first = curves[0][1]
    stride = first.event[1] if len(first.event) > 1 else 1
    edges = np.append(first.event, first.event[-1] + stride)
    area = axes.stairs(first.live / scale, edges, fill=True, color=style.FAINT, linewidth=0)
    # The key lists the lines from the highest peak down. Equal lines are drawn once.
    key: dict[bytes, list[tuple[Artist, str]]] = {}
    for look, curve in sorted(curves, key=lambda entry: -entry[1].reserved.max()):
        if equal := key.get(curve.reserved.tobytes()):
            equal.append((Patch(visible=False), f"= {look.name}"))
            continue
        width = 0.8 if np.array_equal(curve.reserved, curve.live) else 1.5  # it only outlines live
        line = {"color": look.colour, "linestyle": look.dashes, "linewidth": width}
        drawn = axes.stairs(curve.reserved / scale, edges, baseline=None, **line)
        key[curve.reserved.tobytes()] = [(drawn, look.name)]
    axes.set(xlim=(0, edges[-1]), xlabel="event", ylabel=unit + ", logarithmic" * logarithmic)
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    if logarithmic:
        axes.set(yscale="log", ylim=(live / scale / 8, top / scale * 1.3))
        style.plain_log_ticks(axes.yaxis)
    else:
        axes.set_ylim(0, top / scale * 1.05)

    entries = [*itertools.chain(*key.values()), (area, "live bytes")]
    if (plan := group[0].best_plan_bytes) and plan <= top:
        mark = {"marker": 8, "linestyle": "", "color": style.INK, "clip_on": False, "zorder": 4}
        entries += [(m, "best plan") for m in axes.plot(edges[-1], plan / scale, **mark)]  # type: ignore[arg-type]
    handles, names = zip(*entries, strict=True)
    axes.legend(handles, names, loc="upper left", bbox_to_anchor=(1, 1.04), fontsize=7.5)
    return figure


def split(group: Sequence[Result], looks: Looks) -> Figure:
    """What each policy's peak on one trace is made of."""
    height = 0.25 * len(group) + 0.15
    figure = Figure(figsize=(5.6, height))
    axes = figure.add_axes((0.35, 0.05 / height, 0.64, 1 - 0.1 / height))
    places = np.arange(len(group))
    left = np.zeros(len(group))
    for part, colour in style.SPLIT_COLOURS.items():
        widths = [
            float(getattr(r, f"{part}_bytes") or 0) if r.outcome == "ok" else 0 for r in group
        ]
        axes.barh(places, widths, 0.7, left, color=colour, edgecolor="white", linewidth=0.4)
        left += widths
    for place, row in enumerate(group):
        label = text.size(row.peak_reserved_bytes) if row.outcome == "ok" else row.outcome
        _label_right(axes, label, left[place], place)
    axes.set(xlim=(0, left.max() * 1.25 or 1), ylim=(len(group) - 0.5, -0.5), xticks=[])
    axes.set_yticks(places, [looks[row.allocator].name for row in group], fontsize=8)
    axes.tick_params(length=0, labelcolor=style.INK)
    axes.spines["bottom"].set_visible(False)
    return figure


def _label_right(axes: Axes, label: str, x: float, y: float) -> None:
    axes.annotate(label, (x, y), (4, 0), textcoords="offset points", va="center", fontsize=8)


def trade_off(rows: Sequence[Result], looks: Looks) -> Figure | None:
    """Memory against device calls: a small mark for each trace, and a large one for the mean."""
    standings = [s for s in ranking.rank(rows) if s.overhead() and s.calls_per_allocation]
    if not standings:
        return None
    figure = Figure(figsize=(11, 4.4), layout="constrained")
    axes = figure.subplots()
    means = []
    for standing in standings:
        look = looks[standing.allocator]
        served = [row for row in standing.rows if ranking.overhead(row) and row.device_calls]
        calls = [(row.device_calls or 0) / row.allocations for row in served]
        overheads = [ranking.overhead(row) or 0 for row in served]
        axes.plot(calls, overheads, look.marker, color=look.colour, markersize=4, alpha=0.55)
        mean = [standing.calls_per_allocation or 0], [standing.overhead() or 0]
        ring = {"markersize": 12, "markerfacecolor": "none", "markeredgewidth": 2.2, "zorder": 3}
        means += axes.plot(*mean, look.marker, color=look.colour, **ring)  # type: ignore[arg-type]
    axes.set(xscale="log", yscale="log")
    axes.set(xlabel="device calls per allocation", ylabel="peak reserved / peak live bytes")
    axes.set_ylim(0.92, max(axes.get_ylim()[1] * 1.05, 1.6))
    style.plain_log_ticks(axes.xaxis)
    style.plain_log_ticks(axes.yaxis, "x")
    axes.grid()
    names = [looks[standing.allocator].name for standing in standings]
    figure.legend(means, names, loc="outside right upper", labelspacing=1.1)
    return figure
