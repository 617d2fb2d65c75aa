"""The nuclei of an image of any size."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from ..defaults import Modality
from ..image.image import ImageLike
from ..image.raster import Raster
from ..image.stack import SINGLE_PLANE, Stack
from ..image.units import PixelSize
from ..image.window import Window
from .arrays import Labels, Plane
from .embeddings import EmbeddingTable
from .measurements import measure_label_image
from .model import NucleusModel
from .runs import Runs, find_runs, paint
from .stains import Channel, with_channel
from .store import NucleusStore, Part


@dataclass(frozen=True, eq=False)
class Nuclei:
    """The nuclei of a field, a slide or a stack.

    Attributes
    ----------
    labels : (H, W) int32 array
        0 outside nuclei, and 1 to n inside. A stack's axes come first. A slide's labels are lazy:
        slice them to get pixels.
    table : pandas.DataFrame
        One row per nucleus, as `measure_nuclei` describes.
    membership : float32 array like ``labels``, or None above 16 megapixels
        Each pixel's membership in a nucleus, from 0 to 1. Its mean over a nucleus is the
        probability that the nucleus is a true positive with a correct outline.
    model : NucleusModel
        The fitted or supplied model. Pass it to `find_nuclei` to process other images with the same
        settings. A stack has the model of the plane with the most nuclei.
    pixel_size : (y, x) or None
        The pixel size in micrometres that the table was measured with.
    channel : str or None
        The nuclear channel, if the image has several stains.
    stack, origin, modality
        Copied from the image.
    """

    labels: Labels | Raster = field(repr=False)
    rows: pd.DataFrame | NucleusStore = field(repr=False)
    membership: Plane | None = field(repr=False)
    model: NucleusModel
    pixel_size: PixelSize | None
    _: KW_ONLY
    channel: str | None = None
    stack: Stack = SINGLE_PLANE
    origin: tuple[int, int] = (0, 0)
    modality: Modality | None = None
    store: NucleusStore | None = field(default=None, repr=False)
    """Holds a slide's outlines once ``rows`` is a DataFrame."""
    embeddings: EmbeddingTable | None = field(default=None, repr=False)
    """Retained from detection, so that classification needs no second pass."""

    @classmethod
    def of(cls, nuclei: Nuclei) -> Self:
        """Convert ``nuclei`` to this class, with the fields that both classes have."""
        names = (spec.name for spec in fields(cls) if hasattr(nuclei, spec.name))
        return cls(**{name: getattr(nuclei, name) for name in names})

    @staticmethod
    def from_labels(
        labels: ArrayLike,
        image: ImageLike,
        *,
        channel: Channel = None,
        pixel_size: float | PixelSize | None = None,
    ) -> Nuclei:
        """Create nuclei from another tool's label image or binary mask.

        Parameters
        ----------
        labels, image, channel, pixel_size
            As for `measure_nuclei`.

        Returns
        -------
        Nuclei
            With an int32 copy of ``labels``. Ids are retained unless separate objects share one,
            or the maximum exceeds both ``2**24`` and the pixel count. The table then has the
            original ids in ``source_label``. A binary mask's objects are numbered from 1.

        Examples
        --------
        >>> labels = np.zeros((20, 40), np.int64)
        >>> labels[5:10, 5:10], labels[5:15, 25:35] = 2**40, 7
        >>> nuclei = Nuclei.from_labels(labels, np.full((20, 40), 128, np.uint8))
        >>> nuclei.table[["label", "source_label"]].to_numpy().tolist()
        [[1, 7], [2, 1099511627776]]
        """
        image, channel_name = with_channel(image, channel, pixel_size)
        labels, table = measure_label_image(labels, image, channel_name)
        return Nuclei(
            labels,
            table,
            None,
            measure_model(table, image.pixel_size),
            image.pixel_size,
            channel=channel_name,
            stack=image.stack,
            origin=image.origin,
            modality=image.modality,
        )

    @property
    def unit(self) -> str:
        """The length unit in the table's column names."""
        return "um" if self.pixel_size else "px"

    def with_table(self, table: pd.DataFrame) -> Self:
        """Return a copy with the same outlines and a new table."""
        store = self.rows if isinstance(self.rows, NucleusStore) else self.store
        return replace(self, rows=table, store=store)

    def only(self, selected: NDArray[np.bool_]) -> Self:
        """Return the nuclei of the ``selected`` rows, which retain their labels."""
        return self.redrawn(~selected, [], self.table[selected].reset_index(drop=True))

    def redrawn(
        self, removed: NDArray[np.bool_], added: Sequence[tuple[int, Runs]], table: pd.DataFrame
    ) -> Self:
        """Return a copy with ``table``, without the ``removed`` rows' outlines, and with others.

        ``added`` holds pairs of a plane index and the runs to draw in that plane.
        """
        removed_ids = self.table["label"].to_numpy()[removed]
        removed_planes = planes_of(self.table)[removed]
        store = (updated := self.with_table(table)).store
        labels = self.labels if store else np.array(self.labels)
        for plane in {*removed_planes.tolist(), *(plane for plane, _ in added)}:
            erased_ids = removed_ids[removed_planes == plane]
            added_runs = [runs for index, runs in added if index == plane]
            if store:
                store = store.changed(plane, erased_ids, added_runs)
                continue
            canvas = labels[self.stack.indices(plane)]
            canvas *= ~np.isin(canvas, erased_ids)
            for runs in added_runs:
                paint(runs, 0, 0, canvas)
        return replace(updated, labels=store.labels() if store else labels, store=store)

    def find_row(self, plane: int, label: int | None) -> int | None:
        """Return the row index of ``label`` in ``plane``, or None if there is no such nucleus."""
        matches = (self.table["label"].to_numpy() == label) & (planes_of(self.table) == plane)
        return int(matches.argmax()) if matches.any() else None

    def labels_in(self, plane: int, window: Window) -> Labels:
        """Read the labels in a window of a plane."""
        index: Any = (*self.stack.indices(plane), *window.slices)
        return np.asarray(self.labels[index])

    def reach(self, rows: Any) -> int:
        """Return an upper bound in pixels on the radius of ``rows``: half the longest perimeter."""
        perimeters = self.table[f"perimeter_{self.unit}"].to_numpy()[rows]
        return 2 + math.ceil(perimeters.max(initial=0) / 2 / min(self.pixel_size or (1,)))

    @cached_property
    def table(self) -> pd.DataFrame:
        if isinstance(self.rows, pd.DataFrame):
            return self.rows
        return pd.concat(self.tables(), ignore_index=True)

    def tables(self) -> Iterator[pd.DataFrame]:
        """Yield the table in parts that fit in memory."""
        return iter([self.rows]) if isinstance(self.rows, pd.DataFrame) else self.rows.tables()

    def parts(self) -> Iterator[Part]:
        """Yield rows of the table with their nuclei's pixels, in parts that fit in memory."""
        if isinstance(self.rows, NucleusStore):
            yield from self.rows.parts()
            return
        for plane in range(self.stack.size):
            table = self.table[self.table["plane"] == plane] if self.stack.axes else self.table
            if self.store:
                ids = table["label"].to_numpy()
                for runs in self.store.outlines(plane):
                    yield Part(table.iloc[np.searchsorted(ids, np.unique(runs[:, 3]))], runs)
            else:
                labels = self.labels_in(plane, Window.of(self.labels.shape[-2:]))
                yield Part(table, find_runs(np.ascontiguousarray(labels, np.int32)))


def measure_model(table: pd.DataFrame, pixel_size: PixelSize | None) -> NucleusModel:
    """Return a model with the median diameter of a table's nuclei."""
    areas = table.filter(regex="^area_").to_numpy() / np.prod(pixel_size or 1)
    return NucleusModel.from_areas(areas, pixel_size)


def planes_of(table: pd.DataFrame) -> NDArray[np.intp]:
    """Return each row's plane index, which is 0 outside stacks."""
    return np.asarray(table["plane"] if "plane" in table else np.zeros(len(table)), np.intp)


def reviewed(table: pd.DataFrame) -> NDArray[np.bool_]:
    """Return whether the user has drawn or accepted each row's nucleus."""
    return np.asarray(table["reviewed"] if "reviewed" in table else np.zeros(len(table)), bool)
