"""`check`: the gate, which fails if memory or device calls grew since the baseline."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from harness import corpus
from harness.report.document import Document, Medium
from harness.workflows.answer import Answer, Place, Record
from harness.workflows.bench import Bench, Options, Specs, Traces, listed, parse_specs
from harness.workflows.check import baseline as baselines
from harness.workflows.check import gate
from harness.workflows.check.document import gate_document
from harness.workflows.check.selection import Selection
from harness.workflows.status import Interrupted, Status

WITHOUT = ("repeats",)

_STATUSES = {
    "broken": Status.CRASHED,
    "regressed": Status.REGRESSION,
    "nothing measured": Status.NOTHING_MEASURED,
    "interrupted": Status.INTERRUPTED,
    "passed": Status.DONE,
}


@dataclass(frozen=True, repr=False)
class GateResult(Answer):
    rulings: Sequence[gate.Ruling]
    verdict: gate.Verdict
    updated: bool = False

    _STEM = "check"

    @property
    def status(self) -> Status:
        return _STATUSES[self.verdict]

    def _json(self) -> Record:
        rows = [ruling.to_dict() for ruling in self.rulings]
        return {"verdict": self.verdict, "updated": self.updated, "rows": rows}

    def _records(self) -> list[Record]:
        return [
            ruling.to_dict()
            | {"changes": [f"{m}:{old}>{new}" for m, old, new, _ in ruling.changes]}
            for ruling in self.rulings
        ]

    def document(self, medium: Medium) -> Document:
        return gate_document(self.rulings, self.verdict, self.updated)


def check(
    traces: Traces | None = None,
    allocators: Specs | None = None,
    *,
    baseline: Place | None = None,
    update: bool = False,
    tolerance: Mapping[str, object] | str | Iterable[str] | None = None,
    **options: Unpack[Options],
) -> GateResult:
    """Compare with a baseline, or with `update` accept the figures into it.

    What is not named comes from the baseline. A regression is a `verdict`, not an exception.
    """
    path = baselines.default_path() if baseline is None else Path(baseline)
    if update and not path.exists():
        accepted = baselines.Baseline(baselines.project_root())
        traces = listed(traces) or corpus.REPRESENTATIVE
    else:
        accepted = baselines.read(path)
    tolerances = {**accepted.tolerances, **baselines.parse_tolerances(tolerance or ())}
    accepted = replace(accepted, tolerances=tolerances)
    return run_gate(accepted, path, traces, allocators, update, options)


def run_gate(
    baseline: baselines.Baseline,
    path: Path,
    traces: Traces | None,
    allocators: Specs | None,
    update: bool,
    options: Options,
) -> GateResult:
    with Bench(options, WITHOUT, folder=baseline.root) as bench:
        bench.doing("reading the traces")
        selection = Selection(baseline, listed(traces), parse_specs(allocators), bench.conditions)
        try:
            selection.measure(bench.executor, bench.doing)
        except KeyboardInterrupt:
            rulings = [gate.judge(baseline, *row) for row in selection.measured]
            message = f"interrupted after {len(rulings):,} of {len(selection.cells):,} rows"
            raise Interrupted(
                message, GateResult(rulings, "interrupted") if rulings else None
            ) from None
    rulings = [gate.judge(baseline, *row) for row in selection.measured]
    verdict = gate.verdict(rulings, updating=update)
    if updated := update and verdict == "passed":
        baselines.write(path, gate.accept(baseline, rulings))
    return GateResult(rulings, verdict, updated)._reported(bench.report)
