"""Go over nuclei that have been found already, a block of the image at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..errors import InputError
from ..image.blocks import BLOCK_SIDE, run_blocks
from ..image.image import Image, ImageLike
from ..image.window import Window
from ..nuclei.arrays import Labels
from ..nuclei.groups import Group, group_rows, renumber_labels
from ..nuclei.result import Nuclei
from ..nuclei.stains import with_channel
from ..progress import Progress

Measure = Callable[[Image, NDArray[Any], Labels, int], dict[str, Any]]
"""From a plane, a window's values and labels, and a count, to columns indexed by those labels."""


def image_under(nuclei: Nuclei, image: ImageLike) -> Image:
    """Open an image as the nuclei were measured on it."""
    opened = with_channel(image, None, nuclei.pixel_size, nuclei.modality)[0]
    if nuclei.channel and nuclei.channel not in opened.channels:
        opened = Image.of(
            Image.with_channel_axis(image), nuclei.pixel_size, modality=nuclei.modality
        )
    if (shape := opened.stack.shape + opened.shape) != tuple(nuclei.labels.shape):
        raise InputError(
            f"The nuclei lie on an image of shape {tuple(nuclei.labels.shape)}, but this one has "
            f"{shape}: choose the image that they were found in."
        )
    return opened


def measure_in_blocks(
    nuclei: Nuclei, image: Image, margin: int, measure: Measure, progress: Progress
) -> pd.DataFrame:
    """Return a row for each row of the table. Every nucleus is seen whole, with a margin."""
    table, numbers = nuclei.table, nuclei.table["label"].to_numpy()

    def measured(group: Group) -> pd.DataFrame:
        plane, requested = image.planes[group.plane], numbers[group.rows]
        window = group.window.grown(margin + nuclei.reach(group.rows)) & plane.whole
        labels, count, indices = renumber_labels(nuclei.labels_in(group.plane, window), requested)
        columns = measure(plane, plane.values(window), labels, count + 1)
        return pd.DataFrame({name: values[indices] for name, values in columns.items()}, group.rows)

    groups = group_rows(table, BLOCK_SIDE) or [Group(0, np.arange(0), Window(0, 0, 1, 1))]
    parts = run_blocks(measured, groups, "Measuring stains", progress)
    return pd.concat(parts).sort_index().set_axis(table.index)
