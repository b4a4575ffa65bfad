"""`nightly`, `history` and `init`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from harness import corpus
from harness.cli import options
from harness.cli.gating import EXITS, print_findings, select
from harness.cli.output import Exit, Format, emit, progress, say
from harness.execution.executor import Executor
from harness.report import text
from harness.system import git
from harness.workflows.check import baseline as baselines
from harness.workflows.check import gate
from harness.workflows.history import document as wording
from harness.workflows.history.frame import load_history, to_frame
from harness.workflows.history.project import Project
from harness.workflows.history.steps import find_steps
from harness.workflows.init.scaffolding import scaffold
from harness.workflows.nightly import asv_runs
from harness.workflows.nightly.night import Nightly


def nightly(
    machine: Annotated[
        str, typer.Option(metavar="LABEL", help="The name to file this machine's results under.")
    ],
    repo: options.Repo = Path(),
    last: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            help="Look at the last N commits: by default 30 at first, then all since the oldest.",
        ),
    ] = None,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Measure commits that failed again.")
    ] = False,
    report: options.Report = None,
    format: options.OutputFormat = Format.TABLE,
) -> None:
    """Measure new commits with asv, and fail on a new regression."""
    project = Project.find(repo)
    night = Nightly(project, machine)
    with night.locked():
        pending = night.pending(last, retry_failed)
        try:
            problems = night.measure(pending, say)
        except KeyboardInterrupt:
            say("interrupted; the finished commits are kept, and the next run carries on")
            raise typer.Exit(Exit.INTERRUPTED) from None

        frame = to_frame(project, night.runs())
        steps = find_steps(frame)
        if len(frame):
            say(f"report: {wording.write_report(frame, steps, report or night.scratch / 'report')}")
            log = night.scratch / "logs" / "publish.log"
            try:
                say(f"asv's site: {asv_runs.publish(project, log)}")
            except asv_runs.AsvFailed as error:
                problems.append(f"asv could not publish its site: {error}; see {log}")
        for problem in problems:
            say(problem)

        new = night.unreported(steps)
        found = wording.step_records(new, regression=True)
        emit(
            format,
            {"measured": [c.hash for c in pending], "problems": problems, "regressions": found},
            found,
            {"New regressions": wording.steps_table(new)} if new else {},
            f"Measured {text.plural(len(pending), 'commit')}: "
            f"{text.plural(len(new), 'new regression')}.",
        )
        night.mark_reported(steps)
    if new or problems:
        raise typer.Exit(Exit.REGRESSION if new else Exit.CRASHED)
    if not ((frame["machine"] == machine) & (frame["status"] == "ok")).any():
        say("no benchmark has a value on any commit; commit the policies that the baseline lists")
        raise typer.Exit(Exit.NOTHING_MEASURED)


def history(
    repo: options.Repo = Path(),
    machine: Annotated[
        str | None, typer.Option(metavar="LABEL", help="Only this machine's results.")
    ] = None,
    report: options.Report = None,
    format: options.OutputFormat = Format.TABLE,
) -> None:
    """Show the regressions and improvements in asv's results.

    CSV and JSON give every value at every commit.
    """
    with progress("reading the results"):
        frame = load_history(repo, machine)
        steps = find_steps(frame)
    rows = wording.records(frame)
    document = {
        "regressions": wording.step_records(steps, regression=True),
        "improvements": wording.step_records(steps, regression=False),
        "rows": rows,
    }
    emit(format, document, rows, wording.sections(frame, steps), wording.finding(frame, steps))
    if report:
        with progress("drawing the report"):
            page = wording.write_report(frame, steps, report)
        say(f"report: {page}")


def init(
    traces: options.Traces = None,
    allocators: options.Specs = None,
    capacity: options.Capacity = None,
    flatten_images: options.FlattenImages = None,
    dims: options.Dims = None,
    repo: options.Repo = Path(),
) -> None:
    """Set up the gate and the nightly run in your repository.

    It measures the traces and policies for a first baseline, and overwrites nothing.
    """
    root = git.top_level(repo)
    path = root / baselines.DEFAULT_PATH
    files = {path: not path.exists()}
    if files[path]:
        baseline = baselines.Baseline(root)
        with progress("reading the traces") as doing, Executor() as executor:
            sources = traces or corpus.REPRESENTATIVE
            selection = select(baseline, sources, allocators, capacity, flatten_images, dims)
            selection.measure(executor, doing)
        findings = [gate.judge(baseline, *row) for row in selection.measured]
        if (verdict := gate.verdict(findings, updating=True)) != "passed":
            print_findings(findings, verdict, False, Format.TABLE)
            raise typer.Exit(EXITS[verdict])
        baselines.write(path, gate.accept(baseline, findings))
    elif traces or allocators or capacity or flatten_images or dims:
        say("warning: there is a baseline already; add to it with allocbench check ... --update")

    for file, written in (files | scaffold(root)).items():
        typer.echo(f"{'wrote' if written else 'kept '} {file.relative_to(root).as_posix()}")
    command = shlex.join([sys.executable, "-P", "-m", "harness", "nightly", "--repo", str(root)])
    typer.echo(
        "\nCommit these. Then run `allocbench check` on every change, and for a history either\n"
        "set the variable that the workflow names, or add to your crontab:\n\n"
        f"17 2 * * * {command} --machine LABEL"
    )
