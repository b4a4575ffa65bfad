"""The report of `tune`."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from harness.report import formats, html, style, text
from harness.system.files import write_text
from harness.workflows.tune import document as words
from harness.workflows.tune.ranking import Trial, frontier
from harness.workflows.tune.tuning import Tuning


def write_report(tuning: Tuning, folder: Path, conditions: str) -> Path:
    with style.drawing():
        plot = style.data_uri(trade_off(tuning)) if frontier(tuning.trials) else None
    write_text(folder / "tune.md", words.markdown(tuning))
    write_text(folder / "tune.json", formats.as_json(words.document(tuning)))
    page = html.render(
        "tuning.html",
        traces=[trace.name for trace in tuning.traces],
        conditions=conditions,
        advice=words.advice(tuning),
        notes=words.notes(tuning),
        tables=words.tables(tuning),
        plot=plot,
    )
    write_text(folder / "tune.html", page)
    return folder / "tune.html"


def trade_off(tuning: Tuning) -> Figure:
    """Every setting that served all the traces. Call it inside `style.drawing()`."""
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    axes = figure.subplots()
    served = {s.space.typed: [t for t in s.trials if not t.failure] for s in tuning.searches}
    names = text.short_names((spec for spec, trials in served.items() if trials), 28)
    for index, (spec, name) in enumerate(names.items()):
        label = name + " (foresight)" * bool(served[spec][0].rows[0].foresight)
        look, (x, y) = style.Look.nth(index, label), zip(*map(_place, served[spec]), strict=True)
        axes.scatter(x, y, 30, look.colour, marker=look.marker, label=label, alpha=0.75, lw=0)
    x, y = zip(*map(_place, frontier(tuning.trials)), strict=True)
    axes.step(x, y, where="pre", color=style.MUTED, lw=1, zorder=0.9, label="best trade-offs")
    axes.axvline(
        max(tuning.max_calls or 0, 1), color=style.MUTED, lw=1, ls="--", label="limit on calls"
    )
    _mark(axes, tuning.recommended, "recommended", "o")
    _mark(axes, tuning.default, "default", "s")

    mean = " (geometric mean)" * (len(tuning.traces) > 1)
    axes.set(
        xscale="log", yscale="log", xlabel="Device calls", ylabel=f"Peak reserved / live{mean}"
    )
    # The worst settings would squash the ones worth choosing between against the axis.
    chosen = (*frontier(tuning.trials), tuning.default, *(s.best for s in tuning.searches))
    top = 1.15 * max(trial.overhead for trial in chosen if trial and not trial.failure) ** 1.2
    axes.set_ylim(top**-0.03, top)
    if above := sum(not trial.failure and trial.overhead > top for trial in tuning.trials):
        axes.set_title(f"{above:,} more above", loc="right", color=style.MUTED, weight="normal")
    style.plain_log_ticks(axes.xaxis)
    style.plain_log_ticks(axes.yaxis, "x")
    if top < 2:
        axes.yaxis.set_major_locator(MaxNLocator(6))
    axes.grid()
    figure.legend(loc="outside right upper", labelspacing=0.8)
    return figure


def _place(trial: Trial) -> tuple[int, float]:
    return max(trial.calls, 1), trial.overhead


def _mark(axes: Axes, trial: Trial | None, label: str, marker: str) -> None:
    if trial and not trial.failure:
        x, y = _place(trial)
        axes.scatter(x, y, 150, "none", marker=marker, edgecolors=style.INK, lw=1.3, label=label)
