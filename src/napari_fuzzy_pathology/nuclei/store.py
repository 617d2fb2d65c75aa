"""Keep nuclei as blocks yield them: on disk once they are many, so that memory does not grow."""

import copy
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from ..image.raster import Raster, halved_shapes, stacked_lazily
from ..image.stack import Stack
from ..image.window import Window
from .arrays import Labels, Rows
from .runs import Runs, bounds, painted, shrunk

_MOST_BYTES_IN_MEMORY = 16 << 20


class Part(NamedTuple):
    """Some rows of a table, and the pixels of those nuclei."""

    table: pd.DataFrame
    runs: Runs


class _Stored(NamedTuple):
    position: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class _Block(NamedTuple):
    window: Window
    table: _Stored | None
    runs: list[_Stored]
    """For each level of the label image."""
    numbers: NDArray[np.integer]
    """Of the nuclei that still count."""
    whole: bool = True


class _Closer:
    """Closes a file once no copy of its store is left."""

    def __init__(self, file: IO[bytes]) -> None:
        weakref.finalize(self, file.close)


class NucleusStore:
    """The table and the label image of a search. ``columns`` is a table with no rows."""

    def __init__(self, shape: tuple[int, int], stack: Stack, columns: pd.DataFrame | Rows) -> None:
        self.counts = [0] * stack.size
        self.hidden_columns: tuple[str, ...] = ()
        self._stack, self._columns, self._shapes = stack, columns, halved_shapes(shape)
        self._blocks: list[list[_Block]] = [[] for _ in self.counts]
        self._file = tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY)  # noqa: SIM115
        self._lock = threading.Lock()
        self._closer = _Closer(self._file)

    def add(self, plane: int, window: Window, rows: Rows, runs: Runs) -> None:
        """Keep a block's nuclei, numbered from 1, under the next free numbers."""
        if len(rows):
            before = sum(self.counts)
            rows["label"] += before
            runs[:, 3] += before
            block = _Block(window, self._store(rows), self._levels(runs), rows["label"].copy())
            self._blocks[plane].append(block)
            self.counts[plane] += len(rows)

    def changed(self, plane: int, gone: ArrayLike, added: Iterable[Runs] = ()) -> NucleusStore:
        """Return a copy with some numbers' outlines gone and others added, but with no tables."""
        other, dropped = copy.copy(self), pd.Index(np.asarray(gone))
        other._blocks = [*self._blocks]
        other._blocks[plane] = blocks = []
        for block in self._blocks[plane]:
            kept = block.numbers[dropped.get_indexer(pd.Index(block.numbers)) < 0]
            whole = block.whole and len(kept) == len(block.numbers)
            blocks += [block._replace(numbers=kept, whole=whole)] * bool(len(kept))
        blocks += [
            _Block(bounds(runs), None, self._levels(runs), np.unique(runs[:, 3]))
            for runs in added
            if len(runs)
        ]
        return other

    def tables(self) -> Iterator[pd.DataFrame]:
        """Yield each block's rows; or, if there are none, the table's columns."""
        if not any(self.counts):
            yield self._stack.placed(pd.DataFrame(self._columns), 0)
        for plane, blocks in enumerate(self._blocks):
            for stored in filter(None, (block.table for block in blocks)):
                rows = self._load(stored)
                names = [name for name in rows.dtype.names or () if name not in self.hidden_columns]
                yield self._stack.placed(pd.DataFrame(rows[names]), plane)

    def outlines(self, plane: int) -> Iterator[Runs]:
        return (self._runs(block, 0) for block in self._blocks[plane])

    def parts(self) -> Iterator[Part]:
        """Yield each block's rows with their nuclei's pixels."""
        runs = (each for plane in range(self._stack.size) for each in self.outlines(plane))
        return (Part(table, own) for own, table in zip(runs, self.tables(), strict=False))

    def labels(self) -> Raster:
        def level(plane: int, index: int) -> Raster:
            draw = partial(self._draw, plane, index)
            return Raster.by_window(self._shapes[index], np.int32, draw)

        planes = [
            Raster.multiscale([level(plane, index) for index in range(len(self._shapes))])
            for plane in range(self._stack.size)
        ]
        return stacked_lazily(self._stack.shape, planes) if self._stack.axes else planes[0]

    def _draw(self, plane: int, level: int, window: Window) -> Labels:
        full_size = Window(*(edge << level for edge in window))
        blocks = (block for block in self._blocks[plane] if (block.window & full_size).area)
        return painted((self._runs(block, level) for block in blocks), window)

    def _runs(self, block: _Block, level: int) -> Runs:
        runs = self._load(block.runs[level])
        return runs if block.whole else runs[np.isin(runs[:, 3], block.numbers)]

    def _levels(self, runs: Runs) -> list[_Stored]:
        return [self._store(shrunk(runs, 2**level)) for level in range(len(self._shapes))]

    def _store(self, values: NDArray[Any]) -> _Stored:
        with self._lock:
            stored = _Stored(self._file.seek(0, 2), values.shape, values.dtype)
            self._file.write(values.tobytes())
        return stored

    def _load(self, stored: _Stored) -> NDArray[Any]:
        values = np.empty(stored.shape, stored.dtype)
        with self._lock:
            self._file.seek(stored.position)
            self._file.readinto(values.reshape(-1).view(np.uint8).data)
        return values
