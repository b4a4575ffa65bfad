"""`allocbench init`."""

from functools import partial
from pathlib import Path
from typing import Any

from harness.cli import options
from harness.cli.output import run
from harness.workflows.init import WITHOUT, init


@options.replaying(WITHOUT)
def command(
    traces: options.Traces = None,
    allocators: options.Specs = None,
    repo: options.Repo = Path(),
    strict: options.Strict = None,
    format: options.Format = options.TABLE,
    **replay: Any,
) -> None:
    """Set up the gate and the nightly run in your repository.

    It measures the traces and policies for a first baseline, which is strict by default, and
    overwrites nothing.
    """
    run(partial(init, traces, allocators, repo=repo, strict=strict, **replay), format)
