import numpy as np

from harness import Trace, replay
from harness.engine.heap import Heap
from harness.report import heap_plots, style


def test_a_thinned_heap_shows_a_peak_that_lasts_one_event(monkeypatch):
    monkeypatch.setattr(heap_plots, "_MOST_SHAPES", 50)
    rows = [(2 * n, 2 * n + 80, 100) for n in range(2000)] + [(2001, 2002, 500)]
    trace = Trace.from_rows(rows)
    heap = Heap(replay(trace, "naive"))
    peak = int(trace.live_bytes().argmax())

    with style.drawing():
        live = heap_plots.heap_over_time(heap, [peak]).axes[0].collections[-1]

    boxes = [path.get_extents() for path in live.get_paths()]
    at_peak = [box for box in boxes if box.x0 <= peak < box.x1]
    assert len(boxes) <= 50
    assert np.isclose(sum(box.height for box in at_peak) * 1024, trace.peak_live_bytes)
    assert min(box.width for box in at_peak) > heap.events / 1000
