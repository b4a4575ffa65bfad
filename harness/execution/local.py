"""Loads a policy and runs it in the calling process, be that the user's or a worker."""

from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import TypeVar

from allocators import registry
from allocators.api import Device
from allocators.crashes import BrokenPolicy
from allocators.specs.spec import Spec
from harness.engine.job import Job, crashed, run_job
from harness.engine.result import Result

T = TypeVar("T")


def row(job: Job, device: Device, folder: Path) -> Result:
    with chdir(folder):  # also on the way back, since a policy may change the folder
        try:
            policy = registry.resolve(job.spec)
        except BrokenPolicy as error:
            return crashed(job, error)
        return run_job(job, policy, device)


def answer(spec: Spec, folder: Path, question: Callable[..., T], *arguments: object) -> T:
    with chdir(folder):
        return question(registry.lookup(spec), *arguments)
