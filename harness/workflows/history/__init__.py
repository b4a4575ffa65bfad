"""`history`: the regressions and improvements in asv's results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from harness.report.document import Document, Medium
from harness.workflows.answer import Answer, Place, Record, check_report
from harness.workflows.history import document as wording
from harness.workflows.history.frame import load_history
from harness.workflows.history.steps import Step, find_steps

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class History(Answer):
    frame: "pd.DataFrame"
    """Every value at every commit."""
    steps: Sequence[Step]

    _STEM = "history"

    def _json(self) -> Record:
        return {
            "regressions": wording.step_records(self.steps, regression=True),
            "improvements": wording.step_records(self.steps, regression=False),
            "rows": self._records(),
        }

    def _records(self) -> Sequence[Record]:
        return wording.records(self.frame)

    def document(self, medium: Medium) -> Document:
        return wording.history_document(self.frame, self.steps, medium)


def history(
    repo: Place = ".",
    machine: str | None = None,
    *,
    branch: str | None = None,
    report: Place | None = None,
) -> History:
    """Every machine's results in a repository, or one machine's."""
    check_report(report)
    frame = load_history(repo, machine, branch=branch)
    return History(frame, find_steps(frame))._reported(report)
