"""One row of measurements per nucleus."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from ..image.image import Image, ImageLike
from ..image.units import PixelSize
from ..image.window import Window
from ..threads import side_by_side
from .arrays import Labels, Rows, Values
from .intensities import Columns, mean_amounts, nuclear_stain
from .labels import SOURCE_LABEL, convert_labels, reshape_to_image
from .members import Members
from .moments import ellipses
from .outlines import outline_measures
from .stains import Channel, with_channel

_MIN_PARALLEL_VALUE_COUNT = 100_000


def measure_nuclei(
    labels: ArrayLike,
    image: ImageLike,
    *,
    channel: Channel = None,
    membership: ArrayLike | None = None,
    pixel_size: float | PixelSize | None = None,
) -> pd.DataFrame:
    """Measure each nucleus of a label image or a binary mask.

    Parameters
    ----------
    labels : (H, W) array
        Whole numbers of any dtype, with 0 or NaN outside nuclei. Ids may have gaps. Separate
        objects with one id get a row each, and nearby lobes share a row. A stack's axes come
        first, and singleton axes are ignored.
    image : array or Image
        The image that the labels belong to.
    channel : str or int, optional
        The nuclear stain, as for `find_nuclei`.
    membership : (H, W) array, optional
        Each pixel's membership in the nucleus class. Without it, ``mean_membership`` is NaN.
    pixel_size : float or (float, float), optional
        In micrometres, as (y, x). With it, the columns in ``px`` below are in ``um``.

    Returns
    -------
    pandas.DataFrame
        In order of ``label``, with ``y`` and ``x`` (always in pixels), ``area_px2``,
        ``perimeter_px``, ``major_axis_px``, ``minor_axis_px``, ``eccentricity``, ``solidity``,
        ``circularity``, ``stain_mean_od``, ``stain_std_od``, ``mean_brightness``,
        ``mean_membership`` and ``touches_edge``. Bright field in colour adds
        ``haematoxylin_mean_od``, ``eosin_mean_od`` and ``dab_mean_od``. Fluorescence adds
        ``<channel>_mean`` for each channel, in the image's own values.
        A stack adds ``plane``, and ``z`` or ``t``. If an id is reused, ``label`` is unique in
        its plane and ``source_label`` is the id in ``labels``.

    Examples
    --------
    >>> mask = np.zeros((20, 40), bool)
    >>> mask[5:10, 5:10] = mask[5:15, 25:35] = True
    >>> measure_nuclei(mask, np.full((20, 40), 128, np.uint8))["area_px2"].tolist()
    [25.0, 100.0]
    """
    image, channel_name = with_channel(image, channel, pixel_size)
    table = measure_label_image(labels, image, channel_name, membership)[1]
    if SOURCE_LABEL in table and not table.filter(["plane", SOURCE_LABEL]).duplicated().any():
        # No label image is returned, so ids of any size can be retained.
        table["label"] = table.pop(SOURCE_LABEL)
        return table.sort_values([*table.filter(["plane"]), "label"], ignore_index=True)
    return table


def measure_label_image(
    values: ArrayLike, image: Image, channel: str | None, membership: ArrayLike | None = None
) -> tuple[Labels, pd.DataFrame]:
    """Return the labels that `convert_labels` makes of ``values``, and their table."""
    shape = image.stack.shape + image.shape
    labels, plane_runs, source_ids = convert_labels(values, shape)
    if membership is None:
        membership = np.broadcast_to(np.float32(np.nan), shape)
    membership = reshape_to_image(membership, "membership", shape)
    tables = []
    for index, (plane, runs) in enumerate(zip(image.planes, plane_runs, strict=True)):
        members = Members.of_runs(runs, shape[-1])
        plane_membership = membership[image.stack.indices(index)]
        rows = measure_members(
            plane, channel, plane.whole, members, plane.values(), plane_membership
        )
        tables.append(image.stack.placed(pd.DataFrame(rows), index))
    table = pd.concat(tables, ignore_index=True)
    if source_ids is not None:
        table[SOURCE_LABEL] = source_ids[table["label"]]
    return labels, table


def create_empty_rows(image: Image, channel: str | None) -> Rows:
    """Return empty records with the columns that the nuclei of ``image`` have."""
    labels, values = np.zeros((1, 1), np.int32), np.zeros((1, 1, len(image.channels)), "u1")
    window = Window(0, 0, 1, 1)
    return measure_members(image.planes[0], channel, window, Members.of(labels), values, labels)


def measure_members(
    plane: Image,
    channel: str | None,
    window: Window,
    members: Members,
    values: NDArray[Any],
    membership: ArrayLike,
) -> Rows:
    """Return a record per label. ``members``, ``values`` and ``membership`` cover ``window``."""
    pixels = members.values_in(values)
    top, left, bottom, right = members.boxes.T
    height, width = window.shape
    intensity_columns, shape_columns, stain_columns = side_by_side(
        lambda: mean_amounts(plane, members, pixels),
        lambda: _measure_shapes(members, window, plane.pixel_size),
        lambda: nuclear_stain(plane, channel, members, pixels),
        worthwhile=pixels.size > _MIN_PARALLEL_VALUE_COUNT,
    )
    columns = {
        "label": members.present.astype(np.int64),
        **shape_columns,
        **stain_columns,
        "mean_membership": members.means(members.values_in(np.asarray(membership))),
        "touches_edge": (top == 0) | (left == 0) | (bottom == height) | (right == width),
        **intensity_columns,
    }
    return _to_records(columns)


def append_columns(rows: Rows, columns: Columns) -> Rows:
    return _to_records({name: rows[name] for name in rows.dtype.names or ()} | columns)


def _to_records(columns: Columns) -> Rows:
    dtype = [(name, column.dtype) for name, column in columns.items()]
    return np.asarray(np.rec.fromarrays([*columns.values()], dtype))


def _measure_shapes(members: Members, window: Window, pixel_size: PixelSize | None) -> Columns:
    spacing, unit = pixel_size or (1.0, 1.0), "um" if pixel_size else "px"
    y, x, major, minor = ellipses(members, *spacing)
    perimeter, hull_area = outline_measures(
        members.runs, members.first_runs, members.boxes, *spacing
    )
    area = members.areas * spacing[0] * spacing[1]
    return {
        "y": window.top + y,
        "x": window.left + x,
        f"area_{unit}2": area,
        f"perimeter_{unit}": perimeter,
        f"major_axis_{unit}": major,
        f"minor_axis_{unit}": minor,
        "eccentricity": np.sqrt(1 - _divide_clipped(minor, major) ** 2),
        "solidity": members.areas / hull_area,
        "circularity": _divide_clipped(4 * np.pi * area, perimeter**2),
    }


def _divide_clipped(numerator: Values, denominator: Values) -> Values:
    """Return the quotient, or 1 where it would be larger or undefined."""
    is_smaller = numerator < denominator
    return np.divide(numerator, denominator, out=np.ones_like(numerator), where=is_smaller)
