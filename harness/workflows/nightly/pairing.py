"""Times each new commit's compiled rows beside those of the last commit that ran them.

Native times from different hours say more about the machine's load than about the code.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from allocators.errors import InputError
from allocators.specs.spec import Spec
from harness.engine.job import Job
from harness.history.suite import class_names
from harness.system import git, signals
from harness.system.builds import BuildFailed
from harness.workflows.check.baseline import Baseline, time_limit
from harness.workflows.commits.site import BuiltTree, NotTimed, StaleLibrary
from harness.workflows.commits.worktree import temporary_worktree
from harness.workflows.history.paired import Pair
from harness.workflows.history.results import Run, Value
from harness.workflows.nightly.suite import origin_of, tracked

log = logging.getLogger("allocbench")


class Pairing:
    """A commit stays built for as long as the next one needs it."""

    def __init__(self, baseline: Baseline, device: str | None, timeout: float | None) -> None:
        self._origin, self._limit = origin_of(baseline, timeout), time_limit(baseline.tolerances)
        groups = tracked(baseline, device)
        names = class_names([(group.name, group.digest) for group in groups])
        self._jobs = {
            (name, spec): Job(group.trace, Spec.parse(spec), group.conditions)
            for name, group in zip(names, groups, strict=True)
            for spec in group.specs
            if Spec.parse(spec).compiled or not group.exact
        }
        self._open: dict[str, tuple[BuiltTree, ExitStack]] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        with signals.unwinding():
            try:
                yield
            finally:
                self._keep_only(set())

    def pairs(self, commit: git.Commit, runs: Sequence[Run], earlier: Sequence[Run]) -> list[Pair]:
        """`earlier` is oldest first."""
        last = {(v.group, v.params): run.commit for run in earlier for v in self._times(run)}
        values = (value for run in runs for value in self._times(run))
        wanted = [(v, last[v.group, v.params]) for v in values if (v.group, v.params) in last]
        if wanted:
            self._keep_only({previous for _, previous in wanted})
        pairs = []
        for value, previous in wanted:
            job = self._jobs[value.group, value.params]
            try:
                pace = self._site(commit.hash).pace_against(self._site(previous), job, self._limit)
            except (BuildFailed, InputError, NotTimed, StaleLibrary) as error:
                what = f"{value.params} on {job.trace.name}"
                log.warning(
                    "commit %s: %s was not timed beside %.8s: %s", commit, what, previous, error
                )
            else:
                pairs.append(Pair(commit.hash, previous, value.benchmark, value.params, pace))
        return pairs

    def _times(self, run: Run) -> Iterator[Value]:
        for value in run.values:
            timed = value.status == "ok" and value.benchmark.endswith(".track_replay_seconds")
            if timed and (value.group, value.params) in self._jobs:
                yield value

    def _site(self, revision: str) -> BuiltTree:
        if revision not in self._open:
            commit = git.commit(self._origin.repo, revision)
            with ExitStack() as stack:
                worktree = stack.enter_context(temporary_worktree(self._origin.repo, commit))
                site = stack.enter_context(self._origin.at(commit, worktree))
                self._open[revision] = site, stack.pop_all()
        return self._open[revision][0]

    def _keep_only(self, revisions: set[str]) -> None:
        for revision in sorted(self._open.keys() - revisions):
            self._open.pop(revision)[1].close()
