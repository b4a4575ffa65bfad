"""Runs jobs here, in child processes or on a cluster. No row depends on which."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from types import TracebackType
from typing import Protocol, Self

from allocators.errors import InputError
from allocators.registry import BUILT_IN, Spec, resolve, split_spec
from allocators.specs.plugins import BrokenPolicy
from harness.devices import open_device, parse_device
from harness.engine.job import Job, run_job
from harness.engine.result import Result
from harness.execution.worker import Worker, WorkerFailed, check_timeout
from harness.formats.snapshot import require_history


class Backend(Protocol):
    """Runs jobs on the simulated device, several at a time."""

    def run(self, jobs: dict[int, Job]) -> Iterator[tuple[int, Result]]: ...

    def close(self) -> None: ...


class Executor:
    """Its workers, and the traces that they hold, last until the `with` block ends."""

    def __init__(
        self, jobs: int = 1, scheduler: str | None = None, timeout: float | None = None
    ) -> None:
        if jobs < 1:
            raise InputError(f"jobs: {jobs} is too few; use 1 or more")
        if jobs > 1 and scheduler is not None:
            raise InputError("a scheduler's workers decide how many jobs run at once; drop --jobs")
        check_timeout(timeout)
        self._timeout = timeout
        self._closers = ExitStack()
        self._worker = self._closers.enter_context(closing(Worker(keep_traces=True)))
        self._backend: Backend | None = None
        if scheduler is not None:
            from harness.execution.cluster import Cluster

            self._backend = self._closers.enter_context(closing(Cluster(scheduler, timeout)))
        elif jobs > 1:
            from harness.execution.pool import Pool

            self._backend = self._closers.enter_context(closing(Pool(jobs, timeout)))

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._closers.close()

    def run(self, jobs: Sequence[Job]) -> Iterator[tuple[int, Result]]:
        """Yield each job's index and row as it finishes. Bad input is refused before the first.

        Jobs on a real device are timed, so they run on this machine, one by one, after the rest.
        """
        self._refuse_bad_input(jobs)
        names = dict.fromkeys(job.device for job in jobs if isinstance(job.device, str))
        full_names = {name: self._full_name(name) for name in names}
        serial, parallel = dict[int, Job](), dict[int, Job]()
        for index, job in enumerate(jobs):
            if isinstance(job.device, str):
                job = job._replace(device=full_names[job.device])
            (parallel if self._backend and job.device == "sim" else serial)[index] = job
        if self._backend and parallel:
            # The longest go first, so that no worker is left alone with one at the end.
            longest = sorted(parallel.items(), key=lambda item: -len(item[1].trace))
            yield from self._backend.run(dict(longest))
        for index, job in serial.items():
            yield index, self._run_alone(job)

    def _refuse_bad_input(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            require_history(job.trace)
        guarded = self._backend or self._timeout or any(job.settings.isolate for job in jobs)
        for spec in dict.fromkeys(job.spec for job in jobs):
            with suppress(BrokenPolicy, WorkerFailed):  # reported in each of its rows
                if guarded and isinstance(spec, str) and not _built_in(spec):
                    self._worker.check_spec(spec, self._timeout)  # an import can crash or hang
                else:
                    resolve(spec)

    def _full_name(self, device: str) -> str:
        if parse_device(device)[0] == "sim":
            return "sim"
        try:
            return self._worker.device_name(device)
        except WorkerFailed as error:
            raise InputError(f"cannot open {device}: {error}; check the OpenCL driver") from None

    def _run_alone(self, job: Job) -> Result:
        trace, spec, device, settings = job
        if not isinstance(device, str):
            return run_job(trace, spec, device, settings)
        if device != "sim" or self._timeout or (settings.isolate and not _built_in(spec)):
            return self._worker.row(job, self._timeout)
        return run_job(trace, spec, open_device(device), settings)


def _built_in(spec: Spec) -> bool:
    return isinstance(spec, str) and split_spec(spec)[0] in BUILT_IN


def run_jobs(jobs: Sequence[Job], timeout: float | None = None) -> list[Result]:
    """Each job's row, run one after another."""
    with Executor(timeout=timeout) as executor:
        return [row for _, row in executor.run(jobs)]
