"""Each policy sees its own modules, as they are now."""

import os
import py_compile
import sys
from pathlib import Path

import pytest

from allocbench import compare, replay
from tests.repository import POLICY
from tests.support import events

TRACE = events("+a 100")
WAYS = {
    "at the top": ("from config import PAD", "PAD", "config.py"),
    "in a method": ("", "__import__('config').PAD", "config.py"),
    "by importlib": ("import importlib", "importlib.import_module('config').PAD", "config.py"),
    "in a namespace": ("from parts.config import PAD", "PAD", "parts/config.py"),
    "by its file": (
        "import importlib.util as u; s = u.spec_from_file_location('c', __file__[:-7] + 'c.py')\n"
        "c = u.module_from_spec(s); s.loader.exec_module(c)",
        "c.PAD",
        "c.py",
    ),
    "by its own path": (
        "import sys; sys.path.insert(0, __file__[:-7] + 'lib')",
        "__import__('config').PAD",
        "lib/config.py",
    ),
}


def source(top, padding):
    return f"{top}\n" + POLICY.format(padding=0).replace("+ PADDING", f"+ {padding}")


def peaks(specs, in_process):
    if in_process:
        return [replay(TRACE, spec).peak_reserved_bytes for spec in specs]
    return compare(TRACE, specs)["peak_reserved_bytes"].tolist()


@pytest.mark.parametrize("in_process", [True, False])
def test_an_old_and_a_new_copy_keep_their_neighbours_apart(write, in_process):
    specs, expected = [], []
    for number, (top, padding, neighbour) in enumerate(WAYS.values()):
        for age, pad in (("old", 1), ("new", 20)):
            write(f"{age}{number}/{neighbour}", f"PAD = {pad + number}")
            specs.append(write(f"{age}{number}/pool.py", source(top, padding)) + "::Mine")
            expected.append(100 + pad + number)
    path = list(sys.path)

    assert peaks(specs * 2, in_process) == expected * 2
    assert (sys.path, "config" in sys.modules) == (path, False)


@pytest.mark.parametrize("way", ["at the top", "in a namespace"])
def test_a_neighbour_comes_before_an_installed_copy(write, monkeypatch, tmp_path, way):
    top, padding, neighbour = WAYS[way]
    write(f"installed/{neighbour}", "PAD = 1")
    write(f"old/{neighbour}", "PAD = 2")
    write("old/colorsys.py", "raise SystemExit")
    spec = write("old/pool.py", source(f"import colorsys; {top}", padding)) + "::Mine"
    monkeypatch.syspath_prepend(tmp_path / "installed")

    assert peaks([spec], True) == peaks([spec], False) == [102]


@pytest.mark.parametrize("way", ["at the top", "by its file"])
@pytest.mark.parametrize("spec", ["pool.py::Mine", "pool::Mine"])
@pytest.mark.parametrize("in_process", [True, False])
def test_an_edit_within_the_second_is_seen(write, spec, in_process, way):
    top, padding, neighbour = WAYS[way]
    write("pool.py", source(top, padding))
    stamp = Path(write(neighbour, "PAD = 1")).stat().st_mtime_ns
    py_compile.compile(neighbour)
    assert peaks([spec], in_process) == [101]

    os.utime(write(neighbour, "PAD = 9"), ns=(stamp, stamp))

    assert peaks([spec], in_process) == [109]


def test_what_a_policy_started_ends_with_it(write):
    fcntl = pytest.importorskip("fcntl")
    start = "import fcntl, subprocess; held = open('held', 'w'); fcntl.flock(held, fcntl.LOCK_EX)"
    wait = "subprocess.call(['sleep', '600'], stdout=held)"
    spec = write("pool.py", source(start, wait)) + "::Mine"

    assert compare(TRACE, spec, timeout=0.5)["outcome"].tolist() == ["error"]
    with Path("held").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # it would wait here for `sleep`


def test_no_state_passes_from_one_row_to_the_next(write):
    spec = write("pool.py", source("import itertools; calls = itertools.count()", "next(calls)"))

    assert compare([TRACE, events("+b 100")], f"{spec}::Mine")["peak_reserved_bytes"].tolist() == [
        100,
        100,
    ]


def test_a_set_of_blocks_has_one_order_in_every_run(write):
    order = "hash(self.device.alloc(Request(0))) % 10**6 + hash('text') % 10**6"
    spec = write("pool.py", source("", order)) + "::Mine"

    assert peaks([spec], False) == peaks([spec], False)
