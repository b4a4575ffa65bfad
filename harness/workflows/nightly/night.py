"""One night's work: measure the new commits, and find what has not been reported yet."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from allocators.errors import InputError
from harness.system import git
from harness.system.files import write_text
from harness.workflows.check import baseline as baselines
from harness.workflows.check.selection import load_listed
from harness.workflows.history.project import Project
from harness.workflows.history.results import Run, read_runs
from harness.workflows.history.steps import Step
from harness.workflows.init.scaffolding import PLUGIN
from harness.workflows.nightly import asv_runs

FIRST_RUN_COMMITS = 30

log = logging.getLogger("allocbench")


class Night:
    def __init__(self, project: Project, machine: str) -> None:
        if not re.fullmatch(r"\w[\w.-]*", machine, re.ASCII):
            raise InputError(f"machine label {machine!r} names a folder; use letters, digits and -")
        self._project = project
        self._machine = machine
        self._folder = project.results_dir / machine
        self.scratch = project.root / ".asv"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system drops the lock with the process, so a killed run leaves none behind."""
        import filelock

        if not (self.scratch / ".gitignore").exists():
            write_text(self.scratch / ".gitignore", "*\n")
        try:
            held = filelock.FileLock(self.scratch / "nightly.lock", timeout=0).acquire()
        except filelock.Timeout:
            raise InputError(
                f"{self._project.root}: another nightly is already running here; let it finish"
            ) from None
        with held:
            yield

    def runs(self) -> list[Run]:
        """Every machine's results. This machine's damaged files are set aside, not deleted."""
        runs, damaged = read_runs(self._project.results_dir)
        for path in damaged:
            if path.parent == self._folder:
                path.replace(path.with_suffix(".damaged"))
        return runs

    def pending(self, last: int | None, retry_failed: bool) -> list[git.Commit]:
        """The unmeasured among the `last` commits, or since the oldest that was measured."""
        own = [run for run in self.runs() if run.machine == self._machine]
        commits = self._project.commits()
        if last is not None and last < 1:
            raise InputError(f"last: {last} is too few; use 1 or more")
        if last is None:
            begun = {path.name[:8] for path in self._folder.glob("*")}
            oldest = next((n for n, c in enumerate(commits) if c.hash[:8] in begun), None)
            last = FIRST_RUN_COMMITS if oldest is None else len(commits) - oldest
            if oldest is None and len(commits) > last:
                log.warning("starting with the last %d commits; --last N reaches further", last)
        done = {run.commit for run in own if not (retry_failed and run.failed)}
        return [commit for commit in commits[-last:] if commit.hash not in done]

    def measure(
        self, commits: Sequence[git.Commit], timeout: float | None, doing: Callable[[str], None]
    ) -> list[str]:
        """Oldest first. Returns a sentence for each commit that failed, wholly or in part."""
        asv_runs.register_machine(self._machine)
        if commits:
            self._check_inputs()
        problems = []
        for number, commit in enumerate(commits, start=1):
            doing(f"[{number}/{len(commits)}] measuring {commit}")
            output = self.scratch / "logs" / f"{commit.hash[:8]}.log"
            try:
                asv_runs.measure(self._project, commit.hash, self._machine, timeout, output)
                runs, _ = read_runs(self._project.results_dir, f"{self._machine}/{commit.hash[:8]}")
                statuses = {value.status for run in runs for value in run.values}
            except asv_runs.AsvFailed:
                statuses = {"failed"}
            if "failed" in statuses:
                what = "has failing benchmarks" if "ok" in statuses else "does not build or run"
                reason = asv_runs.first_failure(output)
                problems.append(f"commit {commit} {what}: {reason}; see {output}")
        return problems

    def _check_inputs(self) -> None:
        """Every commit is measured on today's baseline, so a fault in it is no commit's fault."""
        path = self._project.root / baselines.DEFAULT_PATH
        if PLUGIN in self._project.config().plugins and path.exists():
            baseline = baselines.read(path)
            served = (cell for cell, entry in baseline.entries.items() if entry.outcome == "ok")
            for name in dict.fromkeys(cell.trace for cell in served):
                load_listed(name, baseline.root)

    @property
    def _reported_path(self) -> Path:
        return self._folder / "reported.txt"  # asv would take a .json here for a result

    def unreported(self, steps: Sequence[Step]) -> list[Step]:
        """Remembered on disk, so that a regression found by an interrupted run is not lost."""
        path = self._reported_path
        reported = set(path.read_text("utf-8").splitlines() if path.exists() else ())
        return [step for step in self._regressions(steps) if _key(step) not in reported]

    def mark_reported(self, steps: Sequence[Step]) -> None:
        path = self._reported_path
        if new := self.unreported(steps):
            known = path.read_text("utf-8") if path.exists() else ""
            write_text(path, known + "".join(f"{_key(step)}\n" for step in new))

    def _regressions(self, steps: Sequence[Step]) -> list[Step]:
        return [step for step in steps if step.regression and step.machine == self._machine]


def _key(step: Step) -> str:
    return f"{step.commit} {step.benchmark}({step.params})"
