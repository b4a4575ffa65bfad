"""Gets rows from a commit of allocbench itself, each from a fresh process that runs probe.py."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from allocators.errors import InputError
from harness import formats
from harness.engine.job import SAMPLE_SECONDS, Job, bare_row
from harness.engine.result import Detail, Result
from harness.execution.worker import HANG
from harness.system import git
from harness.system.processes import kill_group, obituary
from harness.traces.trace import Trace

_PROBE = Path(__file__).with_name("probe.py")


class Prober:
    def __init__(self, root: Path, folder: Path, scratch: Path, timeout: float | None) -> None:
        self._root, self._folder, self._scratch, self._timeout = root, folder, scratch, timeout
        self._saved: Trace | None = None

    def row(self, job: Job) -> Result:
        """Raises `InputError` if the commit cannot be asked for this row."""
        request = self._write_request(job)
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
                status = process.wait(self._timeout)
            except subprocess.TimeoutExpired:
                late = bare_row(job, "error", f"stopped after {self._timeout:g} s; see --timeout")
                return replace(late, detail=Detail(crash=HANG))
            finally:
                kill_group(process)
                process.wait()  # after Ctrl-C, leaving the `with` does not wait
        try:
            fields = json.loads(answer.read_text())
        except (OSError, ValueError):
            return bare_row(job, "error", f"the replay process {obituary(status)}")
        if "outcome" not in fields:
            raise InputError(fields["message"])
        return replace(bare_row(job, "ok", ""), **fields)

    def _write_request(self, job: Job) -> Path:
        trace, conditions = job.trace, job.conditions
        # Every commit reads the event CSV alike, so it is used wherever it loses nothing.
        whole = trace.features <= formats.writer_for("trace.csv").keeps
        file = self._scratch / ("trace.csv" if whole else "trace.parquet")
        if trace is not self._saved:
            formats.save(trace, file)
            self._saved = trace
        options = {**conditions.defining, "budget": conditions.budget, "flatten_images": None}
        request = {
            "checkout": str(self._root),
            "path": [str(Path(entry).absolute()) for entry in sys.path],
            "trace": str(file),
            "spec": job.spec.typed,
            "options": {name: value for name, value in options.items() if value is not None},
            "sample_seconds": SAMPLE_SECONDS if job.time_only else 0,
        }
        (path := self._scratch / "request.json").write_text(json.dumps(request))
        return path
