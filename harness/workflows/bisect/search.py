"""Finds the first commit at which a figure got worse."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from allocators.errors import InputError, suggest
from harness.system import git
from harness.workflows.bisect.measure import Experiment, Meter, Reading
from harness.workflows.bisect.worktree import Verdict, temporary_worktree
from harness.workflows.check.baseline import METRICS, allowance, parse_tolerances

_FAILURES = ("oom", "invalid")


@dataclass(frozen=True)
class Criterion:
    metric: str
    tolerance: str

    @classmethod
    def parse(cls, metric: str, tolerance: str) -> Self:
        """The tolerance is an amount, or `METRIC=AMOUNT` as `check` takes it."""
        if metric not in METRICS:
            raise InputError(f"unknown metric {metric!r}; {suggest(metric, METRICS)}")
        given = parse_tolerances([tolerance if "=" in tolerance else f"{metric}={tolerance}"])
        if metric not in given:
            raise InputError(f"tolerance {tolerance} is not for {metric}; set --metric to match")
        return cls(metric, given[metric])

    def judge(self, reading: Reading, good: Reading, bad: Reading) -> Verdict:
        assert good.value is not None
        if reading.value is not None:
            grew = reading.value - good.value > allowance(self.tolerance, good.value)
            return "bad" if grew else "good"
        # Refusing the trace says nothing about memory, unless that is the regression sought.
        return "bad" if reading.outcome in (*_FAILURES, bad.outcome) else "skip"


class Judged(NamedTuple):
    reading: Reading
    verdict: Verdict

    def to_dict(self) -> dict[str, Any]:
        commit, outcome, value, message = self.reading
        named = {"commit": commit.hash, "subject": commit.subject, "verdict": self.verdict}
        return {**named, "outcome": outcome, "value": value, "message": message}


@dataclass(frozen=True)
class Bisection:
    """There are no candidates if BAD is no worse, and several if skips hide the first."""

    criterion: Criterion
    good: Judged
    bad: Judged
    tried: tuple[Judged, ...] = ()
    candidates: tuple[git.Commit, ...] = ()

    @property
    def measured(self) -> tuple[Judged, ...]:
        return (self.good, *self.tried, self.bad)

    @property
    def first_bad(self) -> git.Commit | None:
        return self.candidates[0] if len(self.candidates) == 1 else None

    def to_dict(self) -> dict[str, Any]:
        return {
            "first_bad_commit": self.first_bad.hash if self.first_bad else None,
            "candidates": [commit.hash for commit in self.candidates],
            "metric": self.criterion.metric,
            "tolerance": self.criterion.tolerance,
            "good": self.good.to_dict(),
            "bad": self.bad.to_dict(),
            "tried": [step.to_dict() for step in self.tried],
            "skipped": [r.commit.hash for r, verdict in self.tried if verdict == "skip"],
        }


def find(
    folder: Path,
    good: str,
    bad: str,
    experiment: Experiment,
    criterion: Criterion,
    doing: Callable[[str], None],
) -> Bisection:
    repo = git.top_level(folder).resolve()
    old, new = git.commit(repo, good), git.commit(repo, bad)
    if not git.is_ancestor(repo, old, new):
        remedy = "swap them" if git.is_ancestor(repo, new, old) else "start at their merge-base"
        raise InputError(f"{repo}: GOOD {good!r} is not an ancestor of BAD {bad!r}; {remedy}")

    with temporary_worktree(repo, new) as worktree:
        meter = Meter(experiment, repo, new, worktree, doing)
        before, after = _measure_end(meter, "GOOD", old), _measure_end(meter, "BAD", new)
        if before.value is None or criterion.judge(after, before, after) == "good":
            ends = (Judged(r, "bad" if r.value is None else "good") for r in (before, after))
            return Bisection(criterion, next(ends), next(ends))
        tried = []

        def judge(commit: git.Commit) -> Verdict:
            reading = meter.measure(commit)
            tried.append(step := Judged(reading, criterion.judge(reading, before, after)))
            return step.verdict

        candidates = worktree.bisect(old, new, judge)
    return Bisection(
        criterion, Judged(before, "good"), Judged(after, "bad"), tuple(tried), candidates
    )


def _measure_end(meter: Meter, end: str, commit: git.Commit) -> Reading:
    reading = meter.measure(commit)
    if reading.outcome == "error" or (reading.outcome, end) == ("unsupported", "GOOD"):
        raise InputError(
            f"{end} {commit} does not run, so check -a or choose another {end}: {reading.message}"
        )
    return reading
