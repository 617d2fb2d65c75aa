"""Pool the network's embedding over each nucleus, and retain it for classification."""

import tempfile
from dataclasses import dataclass, field
from typing import IO, NamedTuple

import cv2
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..compiled import kernel
from ..image.rgb import RGB
from ..models.nucleus_io import EMBEDDING_STRIDE, STRIDE, Maps
from .arrays import Plane, Rows
from .runs import Runs

Embeddings = NDArray[np.float32]
"""A row for each nucleus: its embedding, its neighbours' mean, and `COLOUR_COLUMNS`."""
COLOUR_COLUMNS = slice(-3, None)
"""The optical density around a nucleus, in red, green and blue."""

_CONTEXT_SIGMA, _CONTEXT_WINDOW = 1.5, 7  # In units of `STRIDE`, to stay within a tile's halo.
_COLOUR_SIGMA = 1.3  # In units of `EMBEDDING_STRIDE`.
_MAX_CENTROID_SHIFT = 0.01


class EmbeddingMap(NamedTuple):
    """The embedding of a tile, with the resampled image and the factor that gave it."""

    embedding: Maps
    image: RGB
    factor: int

    def pool(self, runs: Runs, count: int) -> Embeddings:
        """Return the rows of labels 1 to ``count``, whose ``runs`` are in the tile's pixels."""
        width, *shape = self.embedding.shape
        sums, coverage = np.zeros((count, width + 3), np.float32), np.zeros(shape, np.float32)
        zoom = STRIDE / EMBEDDING_STRIDE / self.factor
        _sum_runs(
            np.ascontiguousarray(np.moveaxis(self.embedding, 0, 2)), runs, zoom, sums, coverage
        )
        means = sums[:, :-1] / sums[:, -1:].clip(1)
        embeddings, centres = means[:, :width], means[:, width:]
        context = _average_neighbours(embeddings, centres * (EMBEDDING_STRIDE / STRIDE), shape)
        densities = _measure_background(self.image, coverage * np.float32(zoom**2))
        return np.hstack([embeddings, context, densities[*centres.astype(int).T]])


@kernel
def _sum_runs(embedding: Maps, runs: Runs, zoom: float, sums: Plane, coverage: Plane) -> None:
    """Add up each label's embedding, y, x and area, and each grid position's covered pixels."""
    width = embedding.shape[2]
    for i in range(len(runs)):
        y, start, stop, row = (
            (runs[i, 0] + 0.5) * zoom,
            runs[i, 1],
            runs[i, 2],
            sums[runs[i, 3] - 1],
        )
        for column in range(int(start * zoom), int((stop - 0.5) * zoom) + 1):
            low, high = max(start, column / zoom), min(stop, (column + 1) / zoom)
            length, values = np.float32(high - low), embedding[int(y), column]
            for channel in range(width):
                row[channel] += length * values[channel]
            row[width] += length * y
            row[width + 1] += length * (low + high) / 2 * zoom
            row[width + 2] += length
            coverage[int(y), column] += length


def _average_neighbours(embeddings: Embeddings, centres: Plane, shape: list[int]) -> Embeddings:
    """Return the Gaussian mean of the embeddings around each centre, its own included."""
    positions = tuple(centres.astype(int).T)
    grid_shape = (length * EMBEDDING_STRIDE // STRIDE for length in shape)
    grid = np.zeros((*grid_shape, embeddings.shape[1] + 1), np.float32)
    np.add.at(grid, positions, np.pad(embeddings, ((0, 0), (0, 1)), constant_values=1))
    window = _CONTEXT_WINDOW, _CONTEXT_WINDOW
    sums = cv2.GaussianBlur(grid, window, _CONTEXT_SIGMA, borderType=cv2.BORDER_CONSTANT)[positions]
    return np.asarray(sums[:, :-1] / sums[:, -1:])


def _measure_background(image: RGB, coverage: Plane) -> Plane:
    """Return the local optical density of the pixels that no nucleus covers."""
    height, width = np.multiply(coverage.shape, EMBEDDING_STRIDE) - image.shape[:2]
    padded = cv2.copyMakeBorder(image, 0, height, 0, width, cv2.BORDER_REPLICATE)
    colours = cv2.resize(padded, coverage.shape[::-1], interpolation=cv2.INTER_AREA)
    weights = np.square(np.square((1 - coverage).clip(0.1)))[..., None]
    sums = cv2.GaussianBlur(np.dstack([colours * weights, weights]), (0, 0), _COLOUR_SIGMA)
    return -np.log10((sums[..., :3] / sums[..., 3:] + 1) / 256)


@dataclass(frozen=True, eq=False)
class EmbeddingTable:
    """The `Embeddings` of labels 1 to n, with the centroids that tell if an outline has changed."""

    network_digest: str
    records: Rows = field(repr=False)

    def lookup(self, table: pd.DataFrame) -> Embeddings:
        """Return a row for each of a table's. Those of new or edited nuclei are NaN."""
        records = self.records.take(table["label"].to_numpy() - 1, mode="clip")
        shifts = np.abs(records["centroid"] - table[["y", "x"]].to_numpy()).max(axis=1)
        embeddings = records["embedding"].astype(np.float32)
        embeddings[shifts > _MAX_CENTROID_SHIFT] = np.nan
        return embeddings


class EmbeddingWriter:
    """Collects the embeddings of tiles, in a temporary file if they are a slide's."""

    def __init__(self, *, on_disk: bool) -> None:
        self._file: IO[bytes] | None = tempfile.TemporaryFile() if on_disk else None  # noqa: SIM115
        self._parts: list[Rows] = []
        self._network_digest = ""

    def append(self, rows: Rows, embeddings: Embeddings, network_digest: str) -> None:
        self._network_digest, centroids = network_digest, np.column_stack([rows["y"], rows["x"]])
        dtype = [("centroid", np.float64, 2), ("embedding", np.float16, embeddings.shape[1:])]
        records = np.empty(len(embeddings), dtype)
        records["centroid"], records["embedding"] = centroids, embeddings
        if self._file:
            self._file.write(records.tobytes())
        self._parts.append(records[:0].copy() if self._file else records)

    def finish(self) -> EmbeddingTable | None:
        if not self._parts:
            return None
        if not self._file:
            return EmbeddingTable(self._network_digest, np.concatenate(self._parts))
        self._file.flush()
        records = np.memmap(self._file, self._parts[0].dtype, "r")
        return EmbeddingTable(self._network_digest, records)

    def close(self) -> None:
        if self._file:
            self._file.close()
