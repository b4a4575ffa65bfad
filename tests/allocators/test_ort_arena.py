"""`ort-arena` against the answers of ONNX Runtime's compiled arena."""

import functools
import json

import pytest

import allocbench
from tests.support import DATA, events

FOLDER = DATA / "onnxruntime"
CASES = json.loads((FOLDER / "expected.json").read_text())
FIGURES = ("outcome", "peak_reserved_bytes", "final_reserved_bytes", "device_allocs")
MIB = 1 << 20


@functools.cache
def trace_of(file):
    return allocbench.load(FOLDER / file)


def regions(row):
    return [nbytes for nbytes in row.detail.log.blocks.nbytes.tolist() if nbytes]


@pytest.mark.parametrize("kind", sorted({case["kind"] for case in CASES}))
def test_makes_the_regions_of_the_real_arena(kind):
    for case in (case for case in CASES if case["kind"] == kind):
        row = allocbench.replay(trace_of(case["file"]), case["spec"], capacity=case["capacity"])

        assert regions(row) == case["regions"], case
        assert [getattr(row, name) for name in FIGURES] == list(map(case.get, FIGURES)), case


def test_an_empty_request_takes_nothing():
    row = allocbench.replay(events("+a 0, trim, +b 0, -a"), "ort-arena")

    assert (row.outcome, row.peak_reserved_bytes, row.device_calls) == ("ok", 0, 0)


def test_a_trim_keeps_the_first_region_and_restarts_the_doubling():
    trace = events("+a 1, +b 60MiB, -a, -b, trim, +c 1MiB, +d 1")

    row = allocbench.replay(trace, "ort-arena:initial_growth_chunk_size_bytes=3MiB")

    assert regions(row) == [MIB, 64 * MIB, 3 * MIB]


def test_a_region_that_the_real_arena_fails_on_is_unsupported():
    trace = events("+a 1, trim, +b 1MiB")

    row = allocbench.replay(trace, "ort-arena:initial_growth_chunk_size_bytes=70001")

    assert (row.outcome, "multiples of 256" in row.message) == ("unsupported", True)


def test_takes_the_numbers_that_onnx_runtime_does():
    row = allocbench.replay(events("+a 1000"), "ort-arena:arena_extend_strategy=1,max_mem=0")

    assert row.peak_reserved_bytes == 1024


def test_tune_gives_the_lines_that_apply_its_recommendation():
    trace = events("+a 33MiB, -a, trim")

    found = allocbench.tune(trace, "ort-arena:max_mem=1GiB", max_trials=8, max_calls=2)

    answer = found.to_dict()["onnxruntime"]
    assert answer["allocator"] == found.recommended
    assert answer["config"] == {"max_mem": 1 << 30, "arena_extend_strategy": 1}
    assert f"config = ort.OrtArenaCfg({json.dumps(answer['config'])})" in answer["lines"]
    assert "enable_memory_arena_shrinkage" in answer["lines"][-1]
    assert "\n    ".join(answer["lines"]) in found.to_markdown()
    assert allocbench.tune(trace, "pooled", max_trials=1).to_dict()["onnxruntime"] is None
