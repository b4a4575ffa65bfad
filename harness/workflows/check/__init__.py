"""`check`: the gate, which fails if memory or device calls grew since the baseline."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from harness import corpus
from harness.loading import TraceLike
from harness.report.document import Document, Medium
from harness.workflows.answer import Answer, Place, Record
from harness.workflows.bench import Bench, Options, Specs, Traces, listed, parse_specs
from harness.workflows.check import baseline as baselines
from harness.workflows.check import gate
from harness.workflows.check.baseline import Baseline
from harness.workflows.check.document import gate_document
from harness.workflows.check.selection import Selection
from harness.workflows.status import Interrupted, Status

WITHOUT = ("repeats",)

Tolerances = Mapping[str, object] | str | Iterable[str]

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
    strict: bool = False

    _STEM = "check"

    @property
    def status(self) -> Status:
        return _STATUSES[self.verdict]

    def _json(self) -> Record:
        rows = [ruling.to_dict() for ruling in self.rulings]
        return {
            "verdict": self.verdict,
            "updated": self.updated,
            "strict": self.strict,
            "not_compared": sum(not ruling.compared for ruling in self.rulings),
            "rows": rows,
        }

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
    tolerance: Tolerances | None = None,
    strict: bool | None = None,
    **options: Unpack[Options],
) -> GateResult:
    """Compare with a baseline, or with `update` accept the figures into it.

    What is not named comes from the baseline. A regression is a `verdict`, not an exception.
    """
    path = baselines.default_path() if baseline is None else Path(baseline)
    return run_gate(path, None, traces, allocators, update, tolerance, strict, options)


def run_gate(
    path: Path,
    root: Path | None,
    traces: Traces | None,
    allocators: Specs | None,
    update: bool,
    tolerance: Tolerances | None,
    strict: bool | None,
    options: Options,
) -> GateResult:
    """`root` is where a new baseline's paths start, by default the working directory's project."""
    if update and not path.exists():
        accepted = Baseline(root or baselines.project_root())
        traces = listed(traces) or corpus.REPRESENTATIVE
    else:
        accepted = baselines.read(path)
    tolerances = baselines.parse_tolerances(tolerance or ())

    def as_asked(stored: Baseline) -> Baseline:
        chosen = stored.strict if strict is None else strict
        return replace(stored, tolerances={**stored.tolerances, **tolerances}, strict=chosen)

    rules = as_asked(accepted)
    with Bench(options, WITHOUT, folder=rules.root) as bench:
        bench.doing("reading the traces")
        sources: list[TraceLike] = listed(traces)
        selection = Selection(
            rules, sources, parse_specs(allocators), bench.conditions, bool(options.get("device"))
        )
        rulings = _rulings(rules, selection, bench)
    verdict = gate.verdict(rulings, updating=update)
    if updated := update and verdict == "passed":
        baselines.update(path, accepted, lambda now: gate.accept(as_asked(now), rulings))
    return GateResult(rulings, verdict, updated, rules.strict)._reported(bench.report)


def _rulings(baseline: Baseline, selection: Selection, bench: Bench) -> list[gate.Ruling]:
    try:
        selection.measure(bench.executor, bench.doing)
    except KeyboardInterrupt:
        rulings = [gate.judge(baseline, *row) for row in selection.measured]
        message = f"interrupted after {len(rulings):,} of {len(selection.cells):,} rows"
        partial = GateResult(rulings, "interrupted", strict=baseline.strict)
        raise Interrupted(message, partial if rulings else None) from None
    return [gate.judge(baseline, *row) for row in selection.measured]
