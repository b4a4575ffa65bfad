"""Drives asv, in this process so that killing a nightly run leaves no asv behind."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

from allocators.errors import InputError
from harness.system import signals
from harness.system.files import replacing
from harness.workflows.history.project import Project
from harness.workflows.nightly.suite import TIMEOUT_VARIABLE


class AsvFailed(Exception):
    """asv gave up; its log says why."""


def register_machine(label: str) -> None:
    """By label alone: asv would otherwise publish the host's name and hardware."""
    from asv.machine import MachineCollection
    from asv.util import UserError

    try:
        try:
            MachineCollection.load(label)["machine"]
        except UserError:
            MachineCollection.save(label, {"machine": label})
    except (UserError, OSError, KeyError, TypeError) as error:
        path = MachineCollection.get_machine_file_path()
        raise InputError(
            f"{path}: cannot register the machine ({error}); mend or delete it"
        ) from None


def measure(project: Project, commit: str, machine: str, timeout: float | None, log: Path) -> None:
    """Run the suite on one commit. Its result file appears whole or not at all."""
    from asv.commands.run import Run

    results = project.results_dir
    with tempfile.TemporaryDirectory() as staging:
        with _variable(TIMEOUT_VARIABLE, str(timeout or 0)), _running(project, log) as config:
            config.results_dir = staging
            Run.run(config, range_spec=[commit], machine=machine, show_stderr=True, pull=False)
        made = sorted(Path(staging).rglob("*.json"), key=lambda path: path.name[:8] == commit[:8])
        if not any(path.name[:8] == commit[:8] for path in made):
            raise AsvFailed("the suite has no benchmarks")
        for path in made:
            with replacing(results / path.relative_to(staging)) as temporary:
                temporary.write_bytes(path.read_bytes())


def publish(project: Project, log: Path) -> Path:
    from asv.commands.publish import Publish

    with _running(project, log) as config:
        Publish.run(config, pull=False)
    return project.root / str(config.html_dir)


def first_failure(log: Path) -> str:
    """The line of asv's log that best says why something failed."""
    text = log.read_text(errors="replace")
    found = re.search(r"(?<=RuntimeError: ).*|\b\w+Error: .*|Error running .*", text)
    return (found[0] if found else text.strip().rpartition("\n")[2]).strip("\u00b7 ")[:300]


@contextmanager
def _running(project: Project, log: Path) -> Iterator[Any]:
    """Yield the configuration, with asv's output going to a file."""
    from asv import console, plugin_manager

    log.parent.mkdir(parents=True, exist_ok=True)
    with (
        log.open("w", encoding="utf-8") as stream,
        redirect_stdout(stream),
        redirect_stderr(stream),
        chdir(project.root),
        signals.interruptible(),  # asv can take Ctrl-C for a failed benchmark, and keep that
    ):
        config = project.config()
        try:
            _enable_log(console)
            for plugin in config.plugins:
                plugin_manager.plugin_manager.import_plugin(plugin)
            yield config
        except Exception as error:
            stream.write(f"\n{type(error).__name__}: {error}\n")
            raise AsvFailed(" ".join(str(error).split())) from error


def _enable_log(console: Any) -> None:
    """asv's own switch would take over the root logger, and with it our warnings."""
    import logging

    logger = console.log._logger = logging.getLogger("allocbench_asv")
    logger.propagate = False
    if not logger.handlers:
        logger.setLevel(logging.INFO)
        handler = logging.StreamHandler()
        handler.emit = console.log._stream_formatter  # type: ignore[method-assign]
        logger.addHandler(handler)


@contextmanager
def _variable(name: str, value: str) -> Iterator[None]:
    os.environ[name] = value
    try:
        yield
    finally:
        del os.environ[name]
