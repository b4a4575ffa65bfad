"""`explain`: why a policy's peak is what it is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Unpack

from allocators.specs.spec import Spec, SpecLike
from harness.engine.heap import Heap
from harness.engine.job import Job
from harness.engine.result import Result
from harness.loading import TraceLike
from harness.report.document import Document, Medium, Picture, Section, sentences
from harness.traces.trace import Trace
from harness.workflows.answer import Answer, Record
from harness.workflows.bench import Bench, Options
from harness.workflows.compare.document import over_time
from harness.workflows.explain import charts
from harness.workflows.explain.findings import Finding, find
from harness.workflows.status import Status


@dataclass(frozen=True, repr=False)
class Explanation(Answer):
    row: Result
    findings: Sequence[Finding]

    _STEM = "explain"

    @property
    def status(self) -> Status:
        return Status.of_rows([self.row])

    def _json(self) -> Record:
        findings = [{"topic": f.topic, "sentence": f.sentence, **f.figures} for f in self.findings]
        return {"rows": [self.row.to_dict()], "findings": findings}

    def _records(self) -> list[Record]:
        return [{"topic": finding.topic, "sentence": finding.sentence} for finding in self.findings]

    def document(self, medium: Medium) -> Document:
        return Document(
            f"{self.row.allocator} on {self.row.trace}",
            sentences([finding.sentence for finding in self.findings]),
            list(self._pictures()) if medium is Medium.PAGE else [],
        )

    def _pictures(self) -> Iterator[Section]:
        if self.row.detail.log is None and self.row.detail.curve is not None:
            yield from over_time([[self.row]])
        if self.row.detail.log is None or not len(self.row.detail.log.blocks):
            return
        heap = Heap(self.row)
        marks = sorted({f.figures["event"] for f in self.findings if "event" in f.figures})
        yield Section(
            "The heap over time",
            [Picture(charts.heap_over_time(heap, marks), "Offset against time")],
            note="Blocks are stacked where there is room; offsets within a block are real. "
            "Dashed lines mark the moments described above.",
        )
        if images := charts.images(heap):
            yield Section(
                "Images and their tenants",
                [Picture(images, "Each image with its tenants")],
                note=f"Largest first, up to {charts.MOST_IMAGES}. Each panel is one image, with "
                "its tenants in grey to its scale on each axis. No tenant ever used the orange.",
            )


def explain(
    trace: TraceLike, allocator: SpecLike | None = None, **options: Unpack[Options]
) -> Explanation:
    """Say why a policy's peak is what it is, or why it ran out of memory.

    With no policy the trace is replayed as recorded if it has placements, and else through pooled.
    """
    with Bench(options) as bench:
        loaded = bench.trace(trace)
        spec = usual_policy(loaded) if allocator is None else Spec.parse(allocator)
        bench.doing(f"replaying {loaded.name}")
        (row,) = bench.executor.rows([Job(loaded, spec, bench.conditions, "log")])
    return Explanation(row, find(row, bench.conditions.capacity))._reported(bench.report)


def usual_policy(*traces: Trace) -> Spec:
    return Spec.parse("recorded" if all(trace.has_placements for trace in traces) else "pooled")
