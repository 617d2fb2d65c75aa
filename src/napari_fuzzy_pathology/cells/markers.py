"""Score an immunostain or a fluorescent marker, nucleus by nucleus."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from .. import defaults
from ..clustering.cmeans import fcm
from ..errors import InputError
from ..image.channels import index_of
from ..image.image import Image, ImageLike
from ..nuclei.deconvolution import StainVectors
from ..nuclei.result import Nuclei
from ..progress import Progress, silent
from .blocks import image_under
from .grading import Grading
from .result import Cells
from .stains import glass_colour, sampled_values, stain_table

Thresholds = float | Sequence[float] | None

_NOISE_WIDTHS = 5
_LEAST_RATIO, _LEAST_SEPARATION = 2.5, 4


def score_marker(
    nuclei: Nuclei,
    image: ImageLike,
    marker: str | int = defaults.MARKER,
    *,
    thresholds: Thresholds = None,
    compartment: defaults.Compartment = defaults.COMPARTMENT,
    stains: StainVectors | None = None,
    ring: float | None = None,
    hotspot_size: int = defaults.HOTSPOT_SIZE,
    progress: Progress = silent,
) -> Cells:
    """Call each nucleus positive or negative for a marker, and grade it from 0 to 3.

    Parameters
    ----------
    nuclei : Nuclei
    image : array, or what `read_image` gives
    marker : str or int
        "dab", or a fluorescence channel's name or number from 0.
    thresholds : float or three floats, optional
        The lowest levels of grades 1, 2 and 3. One number sets the first, and the others follow.
        For DAB they are optical densities. For fluorescence they are in the file's own values, and
        by default are judged from each image: give them to compare images.
    compartment : "nucleus" or "cytoplasm"
    stains : StainVectors, optional
        By default, published haematoxylin and DAB, on this image's own glass.
    ring : float, optional
        The cytoplasm's width, as for `measure_stains`.
    hotspot_size : int
        How many nuclei the hotspot holds.
    progress : callable

    Returns
    -------
    Cells
        With ``percent_positive``, ``h_score`` and ``hotspot``. The table gains ``marker_level``,
        ``positive``, ``grade`` and ``marker_membership``.
    """
    if compartment not in ("nucleus", "cytoplasm") or (compartment == "cytoplasm" and ring == 0):
        raise InputError("The compartment must be 'nucleus', or 'cytoplasm' with a ring above 0.")
    opened = image_under(nuclei, image)
    values, glows = sampled_values(opened), opened.modality == "fluorescence"
    if glows:
        number = index_of(marker, opened.channels, "channel")
        name, column = opened.channels[number], f"{opened.channels[number]}_mean"
    else:
        stains = stains or _immunostain(opened, values)
        name, column = _stain_called(marker, stains), f"{_stain_called(marker, stains)}_mean_od"
    inside = compartment == "nucleus"
    measured = stain_table(nuclei, opened, stains, 0 if inside else ring, progress)
    # A nucleus with no room for a ring has no marker there.
    levels = measured[column if inside else f"cytoplasm_{column}"].fillna(0).to_numpy()
    background, usual = (
        _of_channel(values[:, number], levels) if glows else (0, defaults.DAB_GRADES)
    )
    chosen = three_thresholds(usual if thresholds is None else thresholds, background, glows)
    grading = Grading(name, compartment, chosen, background, hotspot_size, stains, ring)
    return _graded(Cells.of(nuclei), grading, levels)


def regrade(cells: Cells, thresholds: Sequence[float]) -> Cells:
    """Return scored nuclei with three other thresholds, without reading the image again."""
    grading = replace(cells.scored, thresholds=tuple(thresholds))
    return _graded(cells, grading, cells.table["marker_level"].to_numpy())


def _graded(cells: Cells, grading: Grading, levels: NDArray[np.float64]) -> Cells:
    return replace(cells, grading=grading).with_table(cells.table.assign(**grading.columns(levels)))


def _immunostain(image: Image, values: NDArray[np.generic]) -> StainVectors:
    if not image.is_colour:
        raise InputError("A grey picture does not tell DAB from haematoxylin: use one in colour.")
    white = glass_colour(values[:, :3], image.telling_plane.exposure.span)
    return StainVectors(eosin=None, white=white)


def _stain_called(marker: str | int, stains: StainVectors) -> str:
    if (name := str(marker).casefold()) not in stains.names:
        raise InputError(
            f"This is a bright-field picture, whose stains are {' and '.join(stains.names)}: "
            f"choose one of them, not {marker!r}."
        )
    return name


def three_thresholds(
    given: float | Sequence[float], background: float, glows: bool
) -> tuple[float, ...]:
    """Let a single threshold be followed by two more, at the usual steps."""
    values = np.ravel(given).astype(float)
    if len(values) == 1:
        floor = background if background < values[0] else 0
        steps = (values[0] - floor) * np.arange(3) if glows else defaults.DAB_GRADES
        values = values[0] + np.subtract(steps, steps[0])
    return tuple(values.tolist())


def _of_channel(values: NDArray[np.generic], levels: NDArray[np.float64]) -> tuple[float, float]:
    """Return a channel's background and threshold. Two clusters count only if a gap parts them."""
    dark, background = np.quantile(values.astype(np.float32), [0.05, 0.25]).tolist()
    step = 1 if values.dtype.kind in "ui" else 2**-16
    noise = max(background - dark, step)
    threshold = background + max(_NOISE_WIDTHS * noise, background / 2)
    logs = np.log(np.maximum(levels - background, 0) + _NOISE_WIDTHS * noise)[:, None]
    if len(np.unique(logs)) > 2:
        partition = fcm(logs, 2, m=2, init=np.quantile(logs, [0.01, 0.99], axis=0))
        low, high = np.sort(partition.centers[:, 0])
        spread = (logs - partition.centers[partition.membership.argmax(axis=1)]).std()
        if high - low > max(np.log(_LEAST_RATIO), _LEAST_SEPARATION * spread):
            between = background + np.exp((low + high) / 2) - _NOISE_WIDTHS * noise
            threshold = max(threshold, float(between))
    return background, threshold
