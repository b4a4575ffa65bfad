"""Measures one commit after another, each in a fresh process."""

import json
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from allocators.errors import InputError
from allocators.registry import split_spec
from harness.engine.log import Outcome
from harness.formats.snapshot import require_history
from harness.loading import save
from harness.system import git
from harness.traces.trace import Trace
from harness.workflows.bisect.worktree import Worktree

_PROBE = Path(__file__).with_name("probe.py")
_OWN_FILES = ("allocators/registry.py", "harness/engine/matrix.py")


@dataclass(frozen=True)
class Experiment:
    """What stays the same at every commit."""

    trace: Trace
    spec: str
    metric: str
    capacity: int | None
    timeout: float


class Reading(NamedTuple):
    """Only an `ok` row has a value. Whatever kept the commit from running is an `error`."""

    commit: git.Commit
    outcome: Outcome
    value: int | None
    message: str


class Meter:
    def __init__(
        self,
        experiment: Experiment,
        repo: Path,
        newest: git.Commit,
        worktree: Worktree,
        doing: Callable[[str], None],
    ) -> None:
        require_history(experiment.trace)
        self._worktree, self._timeout, self._doing = worktree, experiment.timeout, doing
        own = all(git.has_file(repo, newest, name) for name in _OWN_FILES)
        here = Path.cwd().resolve()
        start = here if here.is_relative_to(repo) else repo
        self._folder = worktree.root / start.relative_to(repo)
        self._answer = worktree.scratch / "answer.json"
        self._request = worktree.scratch / "request.json"
        request = {
            "own": own,
            "checkout": str(worktree.root),
            "repo": str(repo),
            "path": [str(Path(entry).absolute()) for entry in sys.path],
            "trace": str(_store(experiment, worktree.scratch, own)),
            "spec": _relocate(experiment.spec, start, repo, own),
            "capacity": experiment.capacity,
            "metric": experiment.metric,
            "answer": str(self._answer),
        }
        self._request.write_text(json.dumps(request))

    def measure(self, commit: git.Commit) -> Reading:
        self._doing(f"measuring {commit}")
        self._worktree.switch(commit)
        self._answer.unlink(missing_ok=True)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)  # it may be younger than the commit
        except OSError:
            return Reading(commit, "error", None, f"{self._folder.name} is no folder here")
        try:
            status = self._probe()
        except subprocess.TimeoutExpired:
            return Reading(commit, "error", None, f"it outlasted --timeout {self._timeout:g}")
        try:
            return Reading(commit, **json.loads(self._answer.read_text()))
        except (OSError, ValueError):
            how = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
            return Reading(commit, "error", None, f"the replay process {how}")

    def _probe(self) -> int:
        with subprocess.Popen(
            [sys.executable, "-P", "-B", str(_PROBE), str(self._request)],
            cwd=self._folder,
            env=git.environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,  # so that whatever the policy starts ends with it
        ) as process:
            try:
                return process.wait(self._timeout)
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()  # after Ctrl-C, leaving the `with` does not wait


def _store(experiment: Experiment, folder: Path, own: bool) -> Path:
    """Write the trace in a form that the harness doing the replay can read."""
    if not own:
        (path := folder / "trace.pickle").write_bytes(pickle.dumps(experiment.trace))
        return path
    # Every commit reads the event CSV alike, but it has no room for recorded placements.
    recorded = split_spec(experiment.spec)[0] == "recorded"
    save(experiment.trace, path := folder / ("trace.parquet" if recorded else "trace.csv"))
    return path


def _relocate(spec: str, start: Path, repo: Path, own: bool) -> str:
    """Make a policy file's path relative, so that it leads into each commit's checkout."""
    source, separator, rest = spec.strip().rpartition("::")
    if not source.endswith(".py"):
        return spec
    given = start / os.path.expanduser(source)  # noqa: PTH111  (Path's raises for an unknown user)
    file = given.parent.resolve() / given.name
    if file.is_relative_to(repo):
        return os.path.relpath(file, start) + separator + rest
    if not own:
        raise InputError(f"{source} is outside {repo}; name a file in it, or give another --repo")
    return f"{file}{separator}{rest}"
