"""Colours shared by the viewer, the pictures and the exports.

They come from Okabe and Ito's set, and differ in lightness too, so colour-blind readers can tell
them apart.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

UNCERTAIN_BAND = (0.45, 0.55)
"""Memberships that the embedding paper calls uncertain."""

RESEARCH_ONLY = "For research, not for diagnosis."
"""Said wherever a heatmap is shown."""

OPACITY = 0.65
UNCERTAIN = "#f0e442"
UNFAMILIAR = "#3c3c3c"
OUTLINE = "#00ff9c"
GRADES = ("Negative", "#0072b2"), ("1+", "#e69f00"), ("2+", "#d55e00"), ("3+", "#8c1400")
"""As QuPath names them."""
MEMBERSHIP_STOPS = (
    (0.0, "#08306b"),
    (UNCERTAIN_BAND[0] - 1e-4, "#56b4e9"),
    (UNCERTAIN_BAND[0], UNCERTAIN),
    (UNCERTAIN_BAND[1], UNCERTAIN),
    (UNCERTAIN_BAND[1] + 1e-4, "#e8700a"),
    (1.0, "#8c1400"),
)
_BLUE = 0, 0, 1
_CHANNEL_HUES = (1, 0, 0), (0, 1, 0), _BLUE, (1, 0, 1), (1, 1, 0), (0, 1, 1)
_CLASS_COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#56b4e9", "#e69f00"),
    *("#332288", "#999933", "#882255", "#bbbbbb"),
)


def class_colour(index: int) -> str:
    return _CLASS_COLOURS[index % len(_CLASS_COLOURS)]


def channel_hues(count: int, nuclear: int | None) -> list[tuple[int, int, int]]:
    """Return which of red, green and blue each fluorescence channel is shown in."""
    others = [hue for hue in _CHANNEL_HUES if nuclear is None or hue != _BLUE]
    hues = [others[number % len(others)] for number in range(count)]
    return hues if nuclear is None else [*hues[:nuclear], _BLUE, *hues[nuclear:-1]]


def as_bytes(colour: str) -> list[int]:
    """Turn ``"#rrggbb"`` into three numbers from 0 to 255."""
    return list(bytes.fromhex(colour[1:]))


def membership_colours(membership: ArrayLike) -> NDArray[np.uint8]:
    """Return the ``(..., 3)`` colours of memberships. NaN gets the colour of 0."""
    places, colours = zip(*MEMBERSHIP_STOPS, strict=True)
    values = np.nan_to_num(np.asarray(membership, np.float64))
    channels = np.transpose([as_bytes(colour) for colour in colours])
    return (
        np.stack([np.interp(values, places, c) for c in channels], axis=-1).round().astype(np.uint8)
    )
