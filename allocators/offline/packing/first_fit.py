"""Gives each buffer in turn the lowest offset that is free throughout its life.

A segment tree over the sections holds the addresses in use, so no pair of buffers is ever listed.
Each node has two sets: the addresses of the buffers that *cover* its sections, and those of the
buffers that *touch* them. A set is a sorted run of ranges in one pool. Ranges that meet are
joined, so a tightly packed stack of a thousand buffers is passed in one step.
"""

import numpy as np

from allocators.lifetimes import Ints

COVER, TOUCH = 0, 1
BEGIN, COUNT, ROOM = 0, 1, 2
LOW, HIGH = 0, 1
STEPS_PER_BUFFER = 200


def first_fit(
    order: Ints, first: Ints, stop: Ints, size: Ints, alignment: Ints, ceiling: int
) -> tuple[Ints, bool]:
    """The offsets, and whether all lie under the `ceiling`. It stops at the first that cannot."""
    leaves = levels = 1
    for buffer in order:
        while leaves < stop[buffer]:
            leaves *= 2
        while 1 << levels <= stop[buffer] - first[buffer]:  # no higher node is ever covered
            levels += 1
    sets = np.zeros((4 * leaves, 3), np.int64)
    pool, used = np.empty((1024, 2), np.int64), 0
    covered, crossed = np.empty(2 * levels, np.int64), np.empty(2 * levels, np.int64)
    cursors = np.empty((4 * levels, 2), np.int64)
    offset = np.zeros(len(size), np.int64)

    for buffer in order:
        inner, outer = _nodes(
            leaves + first[buffer], leaves + stop[buffer], levels, covered, crossed
        )
        count = 0
        for nodes, kind in ((inner, TOUCH), (outer, COVER)):
            for node in nodes:
                begin, ranges = sets[2 * node + kind, BEGIN], sets[2 * node + kind, COUNT]
                cursors[count, 0], cursors[count, 1] = begin, begin + ranges
                count += ranges > 0
        low = _lowest_gap(pool, cursors[:count], size[buffer], alignment[buffer], ceiling)
        if low < 0:
            return offset, False
        offset[buffer] = low
        for nodes, kind in ((inner, COVER), (inner, TOUCH), (outer, TOUCH)):
            for node in nodes:
                index = 2 * node + kind
                if sets[index, COUNT] == sets[index, ROOM]:
                    pool, used = _move(pool, used, sets[index])
                _add(pool, sets, index, low, low + size[buffer])
    return offset, True


def _nodes(left: int, right: int, levels: int, covered: Ints, crossed: Ints) -> tuple[Ints, Ints]:
    """The largest nodes within the leaves `[left, right)`, and the nodes that are partly within."""
    inner = outer = 0
    for level in range(1, levels):
        cut_left, cut_right = left % (1 << level) != 0, right % (1 << level) != 0
        if cut_left:
            crossed[outer], outer = left >> level, outer + 1
        if cut_right and not (cut_left and left >> level == right >> level):
            crossed[outer], outer = right >> level, outer + 1
    while left < right:
        if left & 1:
            covered[inner], inner = left, inner + 1
        if right & 1:
            covered[inner], inner = right - 1, inner + 1
        left, right = (left + 1) >> 1, right >> 1
    return covered[:inner], crossed[:outer]


def _lowest_gap(pool: Ints, cursors: Ints, size: int, alignment: int, ceiling: int) -> int:
    """Let the sets push the offset up in turn until none does. Gives -1 past the ceiling."""
    low, highest = 0, ceiling - size
    turn = content = 0
    while content < len(cursors):
        at, end = cursors[turn, 0], cursors[turn, 1]
        content += 1
        while at < end and pool[at, LOW] < low + size:
            high = pool[at, HIGH]
            if high > low:
                padding = -high % alignment if alignment > 1 else 0
                if high > highest - padding:
                    return -1
                low, content = high + padding, 1
            at += 1
        cursors[turn, 0] = at
        turn = turn + 1 if turn + 1 < len(cursors) else 0
    return low if low <= highest else -1


def _move(pool: Ints, used: int, run: Ints) -> tuple[Ints, int]:
    """Give a full set twice the room, at the end of the pool."""
    room = max(2 * run[ROOM], 1)
    if used + room > len(pool):
        larger = np.empty((2 * (used + room), 2), np.int64)
        for at in range(used):
            larger[at, LOW], larger[at, HIGH] = pool[at, LOW], pool[at, HIGH]
        pool = larger
    for at in range(run[COUNT]):
        pool[used + at, LOW] = pool[run[BEGIN] + at, LOW]
        pool[used + at, HIGH] = pool[run[BEGIN] + at, HIGH]
    run[BEGIN], run[ROOM] = used, room
    return pool, used + room


def _add(pool: Ints, sets: Ints, index: int, low: int, high: int) -> None:
    """Put `[low, high)` in a set, in place of the ranges that it meets."""
    end = sets[index, BEGIN] + sets[index, COUNT]
    at, after = sets[index, BEGIN], end
    while at < after:
        middle = (at + after) >> 1
        if pool[middle, HIGH] < low:
            at = middle + 1
        else:
            after = middle
    while after < end and pool[after, LOW] <= high:
        low, high = min(low, pool[after, LOW]), max(high, pool[after, HIGH])
        after += 1
    shift = at + 1 - after
    for step in range(end - after if shift else 0):
        old = end - 1 - step if shift > 0 else after + step
        pool[old + shift, LOW], pool[old + shift, HIGH] = pool[old, LOW], pool[old, HIGH]
    pool[at, LOW], pool[at, HIGH] = low, high
    sets[index, COUNT] += shift
