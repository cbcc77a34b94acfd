"""Nearest neighbours among the few thousand points of a downsampled scan.

A k-d tree's search is mostly mispredicted branches. So only its leaves are kept here, as blocks of points, and a whole
block of queries meets each nearby block in vector instructions. A neighbour's row replaces the last bits of its squared
distance, so that a minimum picks both. Distances within about 0.1% may thus tie.
"""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit

from placerec.geometry.lanes import LANES, Lanes, largest, load, maximum, minimum, spread, store, tagged, tuple_setitem

_BLOCK = 2 * LANES  # points
_FAR = 1e15  # metres; the square is still a finite float32
_TINY = 1e-20  # is added to each squared distance, since some libraries make the processor read a denormal as zero


@dataclass(frozen=True, eq=False)
class Blocks:
    """Points in an order in which each 16 successive ones lie close together."""

    points: np.ndarray  # N×3 float32
    boxes: np.ndarray  # 6×B float32: each block's lowest x, y and z, then its highest. Far ones fill up the lanes.

    @classmethod
    def of(cls, points: np.ndarray) -> "Blocks":
        """For N×3 finite points."""
        points = np.ascontiguousarray(points, np.float32)
        ordered = points.take(_leaf_order(points), axis=0)
        return cls(ordered, _boxes(ordered))

    def nearest(self, queries: np.ndarray, radius: float) -> np.ndarray:
        """The row of the point nearest to each of M×3 float32 queries, or -1 if none lies within the radius.

        It is quick if successive queries lie close together, as the points of any `Blocks` do.
        """
        return _nearest(self.points, self.boxes, queries, radius)[:, 0]

    def neighbourhoods(self) -> np.ndarray:
        """N×10: the rows of the points nearest to each, from itself on, and then -1 if there are too few."""
        return _nearest_ten(self.points, self.boxes)


@njit(cache=True, nogil=True)
def _leaf_order(points: np.ndarray) -> np.ndarray:
    """Halve the points along their widest axis, at a whole number of blocks, until each part is one block."""
    order, values = np.arange(len(points)), np.empty(len(points), np.float32)
    parts = [(0, len(points))]
    while parts:
        start, stop = parts.pop()
        if stop - start <= _BLOCK:
            continue
        widest, width = 0, np.float32(0)
        for axis in range(3):
            low = high = points[order[start], axis]
            for index in range(start, stop, (stop - start) // _BLOCK):
                low, high = min(low, points[order[index], axis]), max(high, points[order[index], axis])
            if high - low > width:
                widest, width = axis, high - low
        for index in range(start, stop):
            values[np.uint64(index)] = points[np.uint64(order[np.uint64(index)]), widest]
        middle = start + (stop - start + 2 * _BLOCK - 1) // (2 * _BLOCK) * _BLOCK
        _partition(values, order, start, middle, stop)
        parts.append((start, middle))
        parts.append((middle, stop))
    return order


@njit
def _partition(values: np.ndarray, order: np.ndarray, start: int, middle: int, stop: int) -> None:
    """Quickselect: reorder both arrays so that no value before `middle` exceeds one from there on."""
    while start < middle < stop:
        a, b, c = values[start], values[(start + stop) // 2], values[stop - 1]
        pivot = max(min(a, b), min(max(a, b), c))
        split = _move_to_front(values, order, start, stop, pivot)
        if split == start:  # The pivot is the least value, so all that equal it are set aside.
            start = _move_to_front(values, order, start, stop, np.nextafter(pivot, np.float32(np.inf)))
        elif split <= middle:
            start = split
        else:
            stop = split


@njit
def _move_to_front(values: np.ndarray, order: np.ndarray, start: int, stop: int, limit: float) -> int:
    """Move the values below the limit to the front, and return where they end. Unsigned indices need no checks."""
    end = np.uint64(start)
    for index in range(np.uint64(start), np.uint64(stop)):
        value, row = values[index], order[index]
        values[index], order[index] = values[end], order[end]
        values[end], order[end] = value, row
        end += np.uint64(value < limit)
    return int(np.int64(end))


@njit(cache=True, nogil=True)
def _boxes(points: np.ndarray) -> np.ndarray:
    boxes = np.full((6, math.ceil(len(points) / _BLOCK / LANES) * LANES), 2 * _FAR, np.float32)
    for block in range(math.ceil(len(points) / _BLOCK)):
        for axis in range(3):
            low = high = points[block * _BLOCK, axis]
            for row in range(block * _BLOCK, min((block + 1) * _BLOCK, len(points))):
                low, high = min(low, points[row, axis]), max(high, points[row, axis])
            boxes[axis, block], boxes[3 + axis, block] = low, high
    return boxes


@njit(cache=True, nogil=True)
def _nearest(points: np.ndarray, boxes: np.ndarray, queries: np.ndarray, radius: float) -> np.ndarray:
    return _search(points, boxes, queries, (spread(radius * radius),))


@njit(cache=True, nogil=True)
def _nearest_ten(points: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    far = spread(_FAR**2)
    return _search(points, boxes, points, (far, far, far, far, far, far, far, far, far, far))


@njit
def _search(points: np.ndarray, boxes: np.ndarray, queries: np.ndarray, limits: tuple[Lanes, ...]) -> np.ndarray:
    """One neighbour for each of the squared `limits`. The keys are a tuple like them, which stays in registers."""
    mask = (1 << math.frexp(len(points))[1]) - 1  # All these bits together are the row of no point.
    rows, found = np.empty((len(queries), len(limits)), np.int32), np.empty(LANES, np.float32)
    group, gaps, bits = np.empty((3, LANES), np.float32), np.empty(boxes.shape[1], np.float32), found.view(np.int32)
    due = np.empty(len(gaps) + 1, np.int64)
    for first in range(0, len(queries), LANES):
        for lane in range(LANES):
            for axis in range(3):
                group[axis, lane] = queries[min(first + lane, len(queries) - 1), axis]
        x, y, z = load(group, 0), load(group, LANES), load(group, 2 * LANES)
        keys = limits
        for rank in range(len(keys)):
            keys = tuple_setitem(keys, rank, tagged(keys[rank], mask, mask))
        _gaps_to_boxes(group, boxes, gaps)
        # The blocks that overlap the queries come first, since what they hold rules out most of the others.
        done, bound = np.float32(-1), np.float32(0)
        for _ in range(2):
            for block in due[: _between(gaps, done, bound, due)]:
                dx = _apart(x, x, boxes[0, block], boxes[3, block])
                dy = _apart(y, y, boxes[1, block], boxes[4, block])
                dz = _apart(z, z, boxes[2, block], boxes[5, block])
                if largest(keys[-1] - (dx * dx + dy * dy + dz * dz)) <= 0:
                    continue
                for row in range(np.uint64(block * _BLOCK), np.uint64(min((block + 1) * _BLOCK, len(points)))):
                    dx, dy, dz = x - points[row, 0], y - points[row, 1], z - points[row, 2]
                    key = tagged(dx * dx + _TINY + dy * dy + dz * dz, row, mask)
                    for rank in range(len(keys)):
                        keys, key = tuple_setitem(keys, rank, minimum(keys[rank], key)), maximum(keys[rank], key)
            done, bound = bound, largest(keys[-1])
        for rank in range(len(keys)):
            store(found, 0, keys[rank])
            for lane in range(min(LANES, len(queries) - first)):
                rows[first + lane, rank] = -1 if bits[lane] & mask == mask else bits[lane] & mask
    return rows


@njit(inline="always")
def _apart(low: Lanes, high: Lanes, other_low: Lanes, other_high: Lanes) -> Lanes:
    """The gaps between intervals."""
    return maximum(maximum(other_low - high, low - other_high), 0)


@njit
def _gaps_to_boxes(group: np.ndarray, boxes: np.ndarray, gaps: np.ndarray) -> None:
    """The squared distances from the bounding box of 3×LANES queries to each block's."""
    for axis in range(3):
        low, high = -largest(0 - load(group, axis * LANES)), largest(load(group, axis * LANES))
        for first in range(0, len(gaps), LANES):
            gap = _apart(low, high, load(boxes, axis * len(gaps) + first), load(boxes, (3 + axis) * len(gaps) + first))
            store(gaps, first, gap * gap + load(gaps, first) if axis else gap * gap)


@njit
def _between(gaps: np.ndarray, above: np.float32, up_to: np.float32, blocks: np.ndarray) -> int:
    """List the blocks whose gaps lie in this range, and return how many they are."""
    count = 0
    for first in range(0, len(gaps), LANES):
        if largest(up_to - load(gaps, first)) >= 0:
            for block in range(np.uint64(first), np.uint64(first + LANES)):
                blocks[np.uint64(count)] = block
                count += (gaps[block] > above) & (gaps[block] <= up_to)
    return count
