"""Measure nuclei again, once their labels or their image have changed."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..image.image import Image, ImageLike
from ..image.units import PixelSize
from ..progress import Progress, silent
from .cell_types import TYPE_COLUMNS
from .labels import SOURCE_LABEL, copy_source_labels
from .measurements import create_empty_rows, measure_label_image, measure_members
from .members import Members
from .reembedding import restore_cell_types
from .result import Nuclei, planes_of
from .runs import Runs, bounds, painted
from .stains import with_channel


def remeasure(
    nuclei: Nuclei,
    labels: ArrayLike,
    image: ImageLike,
    *,
    pixel_size: float | PixelSize | None = None,
) -> Nuclei:
    """Return the nuclei with corrected ``labels`` in place of their own, and a new table.

    ``pixel_size`` is by default the one that they were measured with. Scores and classes are
    dropped.
    """
    size = pixel_size or nuclei.pixel_size
    image, channel = with_channel(image, nuclei.channel, size, nuclei.modality)
    corrected, table = measure_label_image(labels, image, channel, nuclei.membership)
    table = copy_source_labels(table, nuclei.table)
    plain = Nuclei.of(nuclei)
    plain = replace(plain, labels=corrected, rows=table, pixel_size=image.pixel_size, store=None)
    return restore_cell_types(nuclei, plain, image)


def measure_runs(nuclei: Nuclei, image: Image, plane: int, runs: Runs) -> pd.DataFrame:
    """Return the rows of some outlines, as they would stand in the nuclei's table."""
    window, picture = bounds(runs).grown(1) & image.whole, image.planes[plane]
    members = Members.of(painted([runs], window))
    membership = np.broadcast_to(np.float32(np.nan), window.shape)
    if nuclei.membership is not None:
        membership = nuclei.membership[nuclei.stack.indices(plane)][window.slices]
    values = picture.values(window)
    rows = measure_members(picture, nuclei.channel, window, members, values, membership)
    return nuclei.stack.placed(pd.DataFrame(rows), plane)


def measured_on(nuclei: Nuclei, image: Image, progress: Progress = silent) -> Nuclei:
    """Measure the same outlines on another image of their size, or with another pixel size."""
    known = nuclei.channel if nuclei.channel in image.channels else None
    image, channel = with_channel(image, known if len(image.channels) > 1 else None)
    plain = replace(Nuclei.of(nuclei), embeddings=None)
    moved = replace(plain, pixel_size=image.pixel_size, channel=channel, modality=image.modality)
    tables, done = [], 0
    for rows, runs in nuclei.parts():
        progress("Measuring", done / max(len(nuclei.table), 1))
        if len(rows):
            table = measure_runs(moved, image, int(planes_of(rows)[0]), runs)
            judged = rows.filter(["mean_membership", "reviewed", SOURCE_LABEL, *TYPE_COLUMNS])
            table[judged.columns] = judged.reset_index(drop=True)
            tables.append(table)
            done += len(rows)
    nothing = image.stack.placed(pd.DataFrame(create_empty_rows(image, channel)), 0)
    return moved.with_table(in_order(pd.concat(tables or [nothing])))


def in_order(table: pd.DataFrame) -> pd.DataFrame:
    order = np.lexsort([table["label"].to_numpy(), planes_of(table)])
    return table.iloc[order].reset_index(drop=True)
