"""The inputs and outputs of a nucleus network. Importing this does not import torch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import cv2
import numpy as np
from numpy.typing import NDArray

from ..image.rgb import RGB

Maps = NDArray[np.float32]
"""Channels first."""

STRIDE = 16
"""Of the coarsest level. The sides of an input are multiples of it."""
EMBEDDING_STRIDE = 4
UNIT_DIAMETER = 14.0
"""The length in pixels that predicted offsets and sizes are relative to."""
NORMALIZED_CHANNELS = 8
CONFIDENCE_FEATURE_COUNT, SCALE_FEATURE_COUNT = 12, 15
"""The lengths of the two regressions that calibrate a network."""

TYPE_CLASSES = (
    *("neoplastic", "epithelial", "lymphocyte", "plasma", "granulocyte", "connective", "dead"),
    "untyped",
)
"""The classes that the embedding is trained on. Nuclei of smears and cultures are untyped."""


class Output(IntEnum):
    """The channels of the per-pixel prediction."""

    FOREGROUND = 0
    """The logit of lying in a nucleus."""
    OFFSET_Y = 1
    OFFSET_X = 2
    """The offset to that nucleus's centre, in units of `UNIT_DIAMETER`."""
    DEPTH = 3
    """The logit of the distance to its edge, as a fraction of the maximum."""
    SIZE = 4
    """The logarithm of its diameter over `UNIT_DIAMETER`."""
    OFFSET_CONFIDENCE = 5
    """The logit of the offset being correct."""


class PixelFlag(IntEnum):
    """The values of an input's fourth channel."""

    PADDING = 0
    UNKNOWN_SCALE = 1
    WORKING_SCALE = 2


@dataclass(frozen=True)
class Architecture:
    """The hyperparameters of a `NucleusUNet`.

    Attributes
    ----------
    widths : tuple of int
        The channel counts at 1/2, 1/4, 1/8 and 1/16 of the input's size.
    hidden_widths : tuple of int
        The channel counts inside the residual blocks of those levels.
    bottom_block_count : int
        The number of residual blocks at 1/16.
    embedding_width : int
        With 0, as in the default network, there is no embedding and the input is normalized floats.
    encoder : str, optional
        The timm name of a pretrained ResNet that replaces the encoder, for a teacher.
    """

    widths: tuple[int, int, int, int] = (32, 64, 96, 160)
    hidden_widths: tuple[int, int, int, int] = (32, 64, 96, 160)
    bottom_block_count: int = 4
    embedding_width: int = 32
    encoder: str | None = None

    def with_embedding(self) -> Architecture:
        """Return the architecture to continue training in, which normalizes its own input."""
        return (
            self
            if self.embedding_width
            else replace(self, embedding_width=Architecture.embedding_width)
        )


def compute_working_diameter(diameter: float) -> float:
    """Return the diameter, in the network's pixels, that nuclei of ``diameter`` are resampled to.

    Large nuclei retain more pixels, because their outlines have more detail.
    """
    return float(np.clip(13 * (diameter / 34) ** 0.55, 13, 24))


def compute_padded_shape(shapes: Sequence[tuple[int, ...]]) -> list[int]:
    """Return the height and width of a batch that holds images of these shapes."""
    return (-(-np.max(shapes, axis=0) // STRIDE) * STRIDE).tolist()


def pack_inputs(
    images: Sequence[RGB], *, scale_known: bool, shape: Sequence[int] | None = None
) -> NDArray[np.uint8]:
    """Return an ``(n, height, width, 4)`` batch of red, green, blue and `PixelFlag`."""
    shape = shape or compute_padded_shape([image.shape[:2] for image in images])
    inputs = np.zeros((len(images), *shape, 4), np.uint8)
    for image, slot in zip(images, inputs, strict=True):
        pixels = slot[: image.shape[0], : image.shape[1]]
        pixels[:] = cv2.cvtColor(image, cv2.COLOR_RGB2RGBA)
        pixels[..., 3] = PixelFlag.WORKING_SCALE if scale_known else PixelFlag.UNKNOWN_SCALE
    return inputs
