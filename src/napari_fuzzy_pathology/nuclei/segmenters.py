"""Run a user's function in the network's place."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import InputError
from ..image.image import Image
from ..image.window import Window
from .arrays import Labels
from .labels import convert_labels

Segmenter = Callable[[NDArray[Any]], ArrayLike]
"""From ``(H, W, 3)`` uint8 RGB, or one channel's ``(H, W)`` values, to ``(H, W)`` labels."""

_SEGMENTER_LOCK = threading.RLock()  # Few models can be called from two threads.


def run_segmenter(segmenter: Segmenter, stain: Image, window: Window) -> Labels:
    """Return a window's labels, numbered from 1 without gaps."""
    from skimage.segmentation import relabel_sequential

    tile = stain.read(window) if stain.is_colour else stain.values(window)[..., 0]
    with _SEGMENTER_LOCK:
        output: Any = segmenter(tile.copy())
    if isinstance(output, tuple):
        raise InputError("segmenter must return the labels alone, got a tuple.")
    try:
        values = output.detach().cpu() if hasattr(output, "detach") else output
        labels = convert_labels(values, window.shape).labels
    except InputError as error:
        raise InputError(
            f"segmenter must return integer labels of shape {window.shape} for a tile of shape "
            f"{tile.shape}: {error}"
        ) from error
    return np.asarray(relabel_sequential(labels)[0], np.int32)
