"""The report of `explain`."""

from collections.abc import Sequence
from pathlib import Path

from harness.engine.heap import Heap
from harness.engine.result import Result
from harness.report import heap_plots, html, style
from harness.report.formats import markdown_text
from harness.system.files import write_text
from harness.workflows.explain.findings import Finding


def write_report(result: Result, findings: Sequence[Finding], folder: Path) -> Path:
    heap = images = None
    if result.detail.log is not None and len(result.detail.log.blocks):
        state = Heap(result)
        marks = sorted(
            {finding.figures["event"] for finding in findings if "event" in finding.figures}
        )
        with style.drawing():
            heap = style.data_uri(heap_plots.heap_over_time(state, marks))
            images = (drawn := heap_plots.images(state)) and style.data_uri(drawn)
    sentences = [finding.sentence for finding in findings]
    write_text(folder / "explain.md", "".join(f"- {markdown_text(s)}\n" for s in sentences))
    values = {"row": result, "sentences": sentences, "heap": heap, "images": images}
    page = html.render("explanation.html", **values, most_images=heap_plots.MOST_IMAGES)
    write_text(folder / "explain.html", page)
    return folder / "explain.html"
