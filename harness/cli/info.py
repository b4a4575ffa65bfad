"""`allocbench info`."""

from functools import partial
from typing import Any

from harness.cli import options
from harness.cli.output import run
from harness.workflows.info import WITHOUT, info


@options.replaying(WITHOUT)
def command(
    trace: options.Trace,
    report: options.Report = None,
    format: options.Format = options.TABLE,
    **replay: Any,
) -> None:
    """Describe a trace."""
    run(partial(info, trace, **replay), format, report)
