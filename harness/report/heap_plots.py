"""The heap of one replay, drawn. Call these inside `style.drawing()`."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from allocators.api import Block
from allocators.lifetimes import Ints, Mask
from allocators.parts.chunks import BestFit, Chunk
from harness.engine.heap import Heap
from harness.report import style, text

_MOST_SHAPES, MOST_IMAGES, _IMAGE_COLUMNS = 30_000, 60, 6
_MOST_MOMENTS, _FEWEST_MOMENTS = 400, 25
_KEY = {"live": "live", "internal": "granted beyond the request", "cached": "reserved and free"}


def heap_over_time(heap: Heap, marks: Sequence[int]) -> Figure:
    """Offset against time. Blocks have no addresses, so they are stacked where there is room."""
    blocks, log = heap.blocks, heap.log
    base = _stack(heap)
    rows = np.flatnonzero(log.block >= 0)
    low, wanted = base[log.block[rows]] + log.offset[rows], heap.trace.lifetimes.nbytes[rows]
    top = max(float((base + blocks.nbytes).max(initial=0)), 1.0)
    unit, scale = style.size_unit(top)

    figure = Figure(figsize=(11, 4.8), layout="constrained", dpi=150)
    axes = figure.subplots()
    moments = _moments(heap, marks) if max(len(rows), len(blocks)) > _MOST_SHAPES else None
    for part, start, end, bottom, height in (
        ("cached", blocks.made, blocks.released, base, blocks.nbytes),
        ("internal", heap.born[rows], heap.died[rows], low, log.granted[rows]),
        ("live", heap.born[rows], heap.died[rows], low, wanted),
    ):
        end, urgent = np.minimum(end, heap.events), np.zeros(len(start), np.bool_)
        if moments is not None:
            for event in marks:
                urgent |= (start <= event) & (event < end)
            edges = np.r_[0, (moments[:-1] + moments[1:] + 1) // 2, heap.events]
            start, end = (edges[np.searchsorted(moments, times)] for times in (start, end))
        _boxes(axes, start, end, bottom / scale, height / scale, urgent, part)
    for event in marks:
        axes.axvline(event + 0.5, color=style.INK, linestyle="dashed", linewidth=0.9)
    axes.set(xlim=(0, heap.events), ylim=(0, top / scale), xlabel="event", ylabel=f"offset, {unit}")
    handles = [Patch(color=style.SPLIT_COLOURS[part]) for part in _KEY]
    figure.legend(handles, _KEY.values(), loc="outside upper left", ncols=3)
    return figure


def _moments(heap: Heap, marks: Sequence[int]) -> Ints:
    """The events whose heaps stand for a long trace: the marks, and the fullest of each period."""
    live, periods = heap.trace.live_bytes()[: heap.events], _MOST_MOMENTS
    while True:
        stride = -(-len(live) // periods)
        fullest = [n + int(live[n : n + stride].argmax()) for n in range(0, len(live), stride)]
        moments = np.unique([*fullest, *marks])
        seen = np.searchsorted(moments, heap.born) < np.searchsorted(moments, heap.died)
        if seen.sum() <= _MOST_SHAPES or periods <= _FEWEST_MOMENTS:
            return moments
        periods //= 2


def _boxes(
    axes: Axes, start: Ints, end: Ints, low: np.ndarray, height: np.ndarray, urgent: Mask, part: str
) -> None:
    """Where there are too many, the `urgent` ones and then the largest by area."""
    area = (end - start) * height
    keep = np.flatnonzero(area > 0)
    keep = keep[np.lexsort((-area[keep], ~urgent[keep]))[:_MOST_SHAPES]]
    x0, x1, y0, y1 = start[keep], end[keep], low[keep], (low + height)[keep]
    corners = np.stack([np.stack([x0, x1, x1, x0], 1), np.stack([y0, y0, y1, y1], 1)], 2)
    # An outline would swallow a shape that is not much larger than it.
    roomy = (y1 - y0 > y1.max(initial=0) / 120) & (x1 - x0 > x1.max(initial=0) / 300)
    edge = np.where(roomy, 0.4, 0).tolist() or [0]
    colour = style.SPLIT_COLOURS[part]
    shapes = PolyCollection(list(corners), facecolors=colour, edgecolors="white", linewidths=edge)
    shapes.set_rasterized(True)
    axes.add_collection(shapes)


def _stack(heap: Heap) -> np.ndarray:
    """Each block's height in the picture, by best fit over the blocks' own lifetimes."""
    blocks, pages = heap.blocks, heap.blocks.pages
    sizes = blocks.nbytes.astype(float)
    if pages:
        sizes[pages.row] = 0
        for owner, (_, page) in pages.ranges.items():
            sizes[owner] = (pages.number[pages.range == owner].max(initial=-1) + 1) * page
    free, base = BestFit(), np.zeros(len(blocks))
    placed: dict[int, Chunk] = {}
    Chunk(Block(0, 0), 0, 0, 1 << 100).release(free)
    ends = np.maximum(blocks.released, blocks.made + 1)  # so that each is made before it goes
    for code in np.argsort(np.append(ends, blocks.made), kind="stable").tolist():
        index = code % len(blocks)
        if sizes[index] and code < len(blocks):
            placed.pop(index).release(free)
        elif sizes[index] and (chunk := free.take(int(sizes[index]))):
            placed[index] = chunk
            if chunk.nbytes > sizes[index]:
                chunk.split(int(sizes[index])).release(free)
            base[index] = chunk.offset
    if pages:
        base[pages.row] = base[pages.range] + pages.number * blocks.nbytes[pages.row]
    return base


def images(heap: Heap) -> Figure | None:
    """The largest images, each with its tenants' outlines to its scale on both axes."""
    blocks, table = heap.blocks, heap.trace.lifetimes
    largest = np.argsort(-blocks.nbytes, kind="stable").tolist()
    found = ((index, blocks.kinds[blocks.kind[index]][0]) for index in largest)
    shown = [(index, image) for index, image in found if image][:MOST_IMAGES]
    if not shown:
        return None
    rows = -(-len(shown) // _IMAGE_COLUMNS)
    figure = Figure(figsize=(11, 1.65 * rows))
    figure.subplots_adjust(0.01, 0.02 / rows, 0.99, 1 - 0.22 / rows, 0.15, 0.42)
    for place, (index, image) in enumerate(shown, start=1):
        axes = figure.add_subplot(rows, _IMAGE_COLUMNS, place)
        tenants = np.flatnonzero(heap.log.block == index)
        extents = {
            (i.width, i.height) for f in set(table.form[tenants]) if (i := table.forms[f].image)
        }
        axes.add_patch(
            Rectangle((0, 0), image.width, image.height, color=style.SPLIT_COLOURS["internal"])
        )
        for extent in sorted(extents, key=lambda extent: -extent[0] * extent[1]):
            look = {"facecolor": style.SPLIT_COLOURS["live"], "edgecolor": style.INK}
            axes.add_patch(Rectangle((0, 0), *extent, linewidth=0.7, **look))  # type: ignore[arg-type]
        axes.set(xlim=(0, image.width), ylim=(image.height, 0))
        axes.set_axis_off()
        title = f"{image.width}x{image.height} {image.dtype}\n{text.size(image.nbytes)}, "
        axes.set_title(
            title + text.plural(len(tenants), "tenant"), size=7.5, weight="normal", pad=2
        )
    return figure
