"""The bytes alive at each step of a graph, coloured by where the step runs."""

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from harness.report.plots import style
from harness.report.plots.style import Look
from harness.report.series import SPLIT_COLOURS, PressureChart


def draw(chart: PressureChart) -> Figure:
    steps, peak = len(chart.alive_bytes), chart.alive_bytes[chart.peak_step]
    unit, scale = style.size_unit(peak)
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    axes = figure.subplots()
    edges = [step - 0.5 for step in range(steps + 1)]
    backends = list(dict.fromkeys(chart.backends))
    areas = []
    for index, backend in enumerate(backends):
        heights = [
            nbytes / scale if runs_on == backend else 0
            for nbytes, runs_on in zip(chart.alive_bytes, chart.backends, strict=True)
        ]
        colour = Look.nth(index).colour if backend else SPLIT_COLOURS["live"]
        areas.append(axes.stairs(heights, edges, fill=True, color=colour))
    summit = chart.peak_step, peak / scale
    side = "left" if chart.peak_step < steps / 2 else "right"
    axes.plot(*summit, "v", color=style.INK)
    axes.annotate(chart.peak_label, summit, (0, 8), textcoords="offset points", ha=side)
    axes.set(xlim=(edges[0], edges[-1]), ylim=(0, 1.18 * (peak or 1) / scale))
    axes.set(xlabel="step", ylabel=f"alive, {unit}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(areas, [backend or "host" for backend in backends], loc="outside right upper")
    return figure
