"""Measures one commit after another, each in a fresh process."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from allocators.errors import InputError, Outcome
from allocators.specs.spec import Spec
from harness import formats
from harness.engine.job import Job
from harness.execution.checkout import Checkout
from harness.execution.executor import Executor
from harness.execution.worker import HANG
from harness.system import git
from harness.system.processes import kill_group, obituary
from harness.workflows.bench import Progress
from harness.workflows.bisect.worktree import Worktree

_PROBE = Path(__file__).with_name("probe.py")
_OWN_FILES = ("allocators/registry.py", "harness/engine/matrix.py")


@dataclass(frozen=True)
class Experiment:
    """What stays the same at every commit."""

    job: Job
    metric: str
    timeout: float


class Reading(NamedTuple):
    """Only an `ok` row has a value. Whatever kept the commit from running is an `error`."""

    commit: git.Commit
    outcome: Outcome
    value: int | None
    message: str


class Meter:
    """In a user's repository the harness is today's, and in allocbench's own it is the commit's."""

    def __init__(
        self,
        experiment: Experiment,
        repo: Path,
        newest: git.Commit,
        worktree: Worktree,
        doing: Progress,
    ) -> None:
        self._experiment, self._repo, self._worktree = experiment, repo, worktree
        self._doing = doing
        self._own = all(git.has_file(repo, newest, name) for name in _OWN_FILES)
        here = Path.cwd().resolve()
        start = here if here.is_relative_to(repo) else repo
        self._folder = worktree.root / start.relative_to(repo)
        self._job = experiment.job._replace(spec=self._relocated(experiment.job.spec, start))
        self._request = self._write_request() if self._own else None

    def measure(self, commit: git.Commit) -> Reading:
        self._doing(f"measuring {commit}")
        self._worktree.switch(commit)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)  # it may be younger than the commit
        except OSError:
            return Reading(commit, "error", None, f"{self._folder.name} is no folder here")
        try:
            reading = self._probe(commit, self._request) if self._request else self._replay(commit)
        except InputError as error:
            reading = Reading(commit, "error", None, str(error))
        return reading._replace(message=reading.message.replace(f"{self._worktree.root}/", ""))

    def _relocated(self, spec: Spec, start: Path) -> Spec:
        """With a relative path, which leads into each commit's checkout."""
        found = spec.found_from(start)
        if found.file is None:
            return spec
        if found.file.parent.resolve().is_relative_to(self._repo):
            return found.relative_to(start)
        if not self._own:
            raise InputError(
                f"{spec.source} is outside {self._repo}; name a file in it, or give another --repo"
            )
        return found.with_file(str(found.file))

    def _late(self, commit: git.Commit) -> Reading:
        return Reading(
            commit, "error", None, f"it outlasted --timeout {self._experiment.timeout:g}"
        )

    def _replay(self, commit: git.Commit) -> Reading:
        checkout = Checkout(self._worktree.root, self._repo)
        timeout = self._experiment.timeout
        with Executor(timeout=timeout, folder=self._folder, checkout=checkout) as executor:
            (row,) = executor.rows([self._job])
        if row.detail.crash == HANG:
            return self._late(commit)
        value = getattr(row, self._experiment.metric) if row.outcome == "ok" else None
        return Reading(commit, row.outcome, value, row.message)

    def _write_request(self) -> Path:
        trace, spec, conditions, *_ = self._job
        # Every commit reads the event CSV alike, so it is used wherever it loses nothing.
        whole = trace.features <= formats.writer_for("trace.csv").keeps
        name = "trace.csv" if whole else "trace.parquet"
        formats.save(trace, file := self._worktree.scratch / name)
        options = {**conditions.defining, "budget": conditions.budget, "flatten_images": None}
        request = {
            "checkout": str(self._worktree.root),
            "path": [str(Path(entry).absolute()) for entry in sys.path],
            "trace": str(file),
            "spec": spec.typed,
            "options": {name: value for name, value in options.items() if value is not None},
            "metric": self._experiment.metric,
        }
        (path := self._worktree.scratch / "request.json").write_text(json.dumps(request))
        return path

    def _probe(self, commit: git.Commit, request: Path) -> Reading:
        (answer := request.with_name("answer.json")).unlink(missing_ok=True)
        with subprocess.Popen(
            [sys.executable, "-P", "-B", _PROBE, request, answer],
            cwd=self._folder,
            env=git.environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        ) as process:
            try:
                status = process.wait(self._experiment.timeout)
            except subprocess.TimeoutExpired:
                return self._late(commit)
            finally:
                kill_group(process)
                process.wait()  # after Ctrl-C, leaving the `with` does not wait
        try:
            return Reading(commit, **json.loads(answer.read_text()))
        except (OSError, ValueError):
            return Reading(commit, "error", None, f"the replay process {obituary(status)}")
