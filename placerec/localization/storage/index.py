"""A compressed FAISS index, which finds the few hundred places of a large map that are worth an exact score.

It is an inverted file with product quantisation (IVF-PQ) over keys, which are descriptors reduced by PCA. It is stored
as plain arrays in which every byte value is valid, so FAISS never parses a file.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from placerec.localization.storage.disk_array import DiskArray
from placerec.localization.storage.keys import KeyRecipe
from placerec.localization.storage.training import (
    Sliced,
    at_once,
    cluster_centres,
    each_of,
    pair_codebook,
    principal_axes,
)

LISTS, CODEWORDS = 256, 16  # A key's code is one byte for its list, and half a byte for each pair of its values.
KEY_LENGTH = 512  # values of a key, which make a code of 129 bytes
_SAMPLES = 8192  # places that train the index
_SLICE = 512  # places that are worked on between two pauses
_MAX_VALUE = 1e4  # A larger value in a descriptor means that its bytes are damaged.
_MAX_SCANNED, _MIN_PROBES = 300_000, 64  # A search scans about this many codes, but at least this many lists.


@dataclass(eq=False)
class CompressedIndex:
    recipe: KeyRecipe
    trained_at: int  # how many places the map had when the index was trained
    mean: np.ndarray  # F
    projection: np.ndarray  # F×K
    centroids: np.ndarray  # LISTS×K
    codebook: np.ndarray  # K/2×CODEWORDS×2
    codes: DiskArray = field(init=False)  # N×(1 + K/4) bytes

    def __post_init__(self) -> None:
        self.codes = DiskArray(np.uint8, code_bytes(self.key_length), max_held=math.inf)

    @classmethod
    def trained_on(cls, descriptors: DiskArray, recipe: KeyRecipe, key_length: int = KEY_LENGTH) -> "CompressedIndex":
        """An index without codes. It needs at least `LISTS` descriptors."""
        return at_once(cls._training(descriptors, recipe, key_length))

    @classmethod
    def in_slices(cls, descriptors: DiskArray, recipe: KeyRecipe) -> Iterator["CompressedIndex | None"]:
        """None after each slice of the work, and at last an index that is ready. More rows may come meanwhile."""
        index = yield from cls._training(descriptors, recipe, KEY_LENGTH)
        while len(index.codes) < len(descriptors) - _SLICE:
            index.encode_new(descriptors, _SLICE)
            yield None
        yield index

    @classmethod
    def _training(cls, descriptors: DiskArray, recipe: KeyRecipe, key_length: int) -> Sliced["CompressedIndex"]:
        rng, count = np.random.default_rng(0), len(descriptors)
        rows = np.sort(rng.choice(count, min(_SAMPLES, count), replace=False))
        samples = yield from each_of(lambda block: recipe.features(_undamaged(block)), _copies(descriptors, rows))
        mean, axes, variances = yield from principal_axes(samples, key_length, rng)
        del samples
        # A random rotation spreads the variance evenly over a key's values, since each gets the same number of bits.
        rotation = np.linalg.qr(rng.normal(size=(key_length, key_length)))[0][: len(variances)]
        whitened = axes / (variances + 1e-6 * variances[0] + 1e-20) ** recipe.whitening
        index = cls(recipe, count, mean, (whitened @ rotation).astype(np.float32), np.empty(0), np.empty(0))
        yield None
        keys = np.concatenate((yield from each_of(index._keys, _copies(descriptors, rows))))
        index.centroids = yield from cluster_centres(keys, LISTS, recipe.unit_length)
        index.codebook = yield from pair_codebook(keys, CODEWORDS)
        return index

    @property
    def key_length(self) -> int:
        return self.projection.shape[1]

    @property
    def arrays(self) -> list[np.ndarray]:
        return [self.mean, self.projection, self.centroids, self.codebook]

    def encode_new(self, descriptors: DiskArray, at_most: int | None = None) -> None:
        """Encode the places that were added since the last call."""
        for block in descriptors.blocks(np.arange(len(self.codes), len(descriptors))[:at_most]):
            keys = self._keys(block)
            self.codes.extend(self._encoder.sa_encode(keys))
            if "_searcher" in vars(self):
                self._searcher.add(keys)

    def search(self, descriptor: np.ndarray, allowed: np.ndarray, count: int) -> np.ndarray:
        """Up to `count` rows of those that the mask allows, whose keys lie nearest to the descriptor's."""
        import faiss

        choices, options = np.count_nonzero(allowed), faiss.SearchParametersIVF()
        options.nprobe = int(np.clip(LISTS * _MAX_SCANNED // choices, _MIN_PROBES, LISTS))
        if choices < len(allowed):
            bits = np.packbits(allowed, bitorder="little")
            selector = faiss.IDSelectorBitmap(len(bits), faiss.swig_ptr(bits))
            options.sel = selector  # FAISS holds no reference to `bits` or `selector`, so both need a variable.
        rows = self._searcher.search(self._keys(descriptor[None]), count, params=options)[1][0]
        return rows[rows >= 0]

    def _keys(self, descriptors: np.ndarray) -> np.ndarray:
        keys = (self.recipe.features(_undamaged(descriptors)) - self.mean) @ self.projection
        if self.recipe.unit_length:
            keys /= np.linalg.norm(keys, axis=1, keepdims=True) + np.float32(1e-9)
        return keys

    @cached_property
    def _encoder(self) -> Any:
        import faiss

        index = _empty_faiss_index(self.key_length)
        index.quantizer.add(self.centroids)
        faiss.copy_array_to_vector(self.codebook.ravel(), index.pq.centroids)
        index.is_trained = True
        return index

    @cached_property
    def _searcher(self) -> Any:
        """The codes in FAISS's own interleaved order, which a vector unit scores dozens at a time."""
        import faiss

        plain = self._encoder  # its quantizer serves the searcher too
        for block in self.codes.blocks():
            rows = np.arange(plain.ntotal, plain.ntotal + len(block))  # FAISS 1.9 would free a temporary too early.
            plain.add_sa_codes(block, rows)
        searcher = faiss.IndexIVFPQFastScan(plain)
        searcher.orig_invlists = None
        searcher.implem = 11  # This scans one list at a time. The default groups queries, which slows a single one.
        emptied: Any = faiss.ArrayInvertedLists(LISTS, plain.code_size)  # `reset` would keep their memory
        emptied.this.disown()
        plain.replace_invlists(emptied, True)
        plain.ntotal = 0
        return searcher


@contextmanager
def faiss_on_one_thread() -> Iterator[None]:
    """For one query. Further threads have nothing to do, and would spin on their cores until the next."""
    import faiss

    threads = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(threads)


def code_bytes(key_length: int) -> int:
    return 1 + key_length // 4


def array_shapes(feature_length: int, key_length: int) -> list[tuple[int, ...]]:
    """The shapes of `CompressedIndex.arrays`."""
    return [(feature_length,), (feature_length, key_length), (LISTS, key_length), (key_length // 2, CODEWORDS, 2)]


def _empty_faiss_index(key_length: int) -> Any:
    import faiss

    index = faiss.IndexIVFPQ(faiss.IndexFlatL2(key_length), key_length, LISTS, key_length // 2, 4)
    index.by_residual = False  # one table of distances then serves every list
    return index


def _undamaged(descriptors: np.ndarray) -> np.ndarray:
    """The descriptors with impossible values set to 0. They have no checksum, and damage must not spoil training."""
    is_valid = np.abs(descriptors) < _MAX_VALUE
    return descriptors if is_valid.all() else np.where(is_valid, descriptors, np.float32(0))


def _copies(descriptors: DiskArray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """The rows in slices. A view would not outlast the array's growth."""
    for first in range(0, len(rows), _SLICE):
        yield np.concatenate(list(descriptors.blocks(rows[first : first + _SLICE])))
