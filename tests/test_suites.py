"""This repository's own suites and results."""

import functools
import subprocess
import sys

import pytest

from harness.workflows.history.results import read_runs
from suites import common, policies
from tests.support import ROOT


def asv(*arguments):
    command = [sys.executable, "-m", "asv", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_asv_accepts_the_suites():
    assert "No problems found" in asv("check", "--python=same").stdout


def test_the_working_tree_cannot_be_filed_under_a_commit(monkeypatch):
    assert "working tree" in asv("run", "--python=same", "--set-commit-hash", "HEAD").stderr

    monkeypatch.setenv("ASV_COMMIT", "0" * 40)
    with pytest.raises(RuntimeError, match="refusing to measure"):
        common.installed("harness")


def test_each_trace_has_its_own_version():
    classes = [value for value in vars(policies).values() if hasattr(value, "setup_cache")]

    assert len({cls.version for cls in classes}) == len(classes) > 1


def test_what_a_commit_lacks_is_skipped():
    replay = functools.partial(policies._replay, "flat_mlp_b1_fp32")

    assert policies._suite._attempt(replay, "future") is None
    assert policies._suite._attempt(replay, "naive", device="future") is None
    with pytest.raises(NotImplementedError):
        common.installed("harness.future")


def test_the_fork_server_ends_when_asv_is_killed():
    server = (
        "import time; from harness.history.suite import benchmarks; benchmarks([]);"
        "print(flush=True); time.sleep(60); print('left behind')"
    )
    parent = (
        "import subprocess, sys;"
        "subprocess.Popen([sys.executable, '-c', sys.argv[1], 'run_server']); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", parent, server], cwd=ROOT, **pipes) as run:
        run.stdout.readline()
        run.kill()

        assert run.stdout.read() == b""


def test_the_stored_results_open():
    runs, damaged = read_runs(ROOT / "results" / "asv")

    assert (len(runs) >= 3, damaged) == (True, [])
