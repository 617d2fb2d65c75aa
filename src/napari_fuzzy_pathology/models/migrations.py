"""Run nucleus networks of format versions 1 and 2, from which the default network comes."""

from collections.abc import Mapping

import cv2
import numpy as np
from numpy.typing import NDArray

from .nucleus_io import NORMALIZED_CHANNELS, Architecture, Maps, PixelFlag

ARCHITECTURE_V2 = Architecture(bottom_block_count=2, embedding_width=0)
"""Of versions 1 and 2 of the format."""

_LAYER_NAMES = {
    "stem": "encoder.stages.0.0",
    "detail": "encoder.stages.0.1",
    "bottom": "encoder.stages.3.2",
    **{f"down{level}": f"encoder.stages.{level}.0" for level in (1, 2, 3)},
    **{f"encoder{level}": f"encoder.stages.{level}.1" for level in (1, 2, 3)},
    **{f"up{level}": f"decoder.projections.{level}" for level in (0, 1, 2)},
    **{f"decoder{level}": f"decoder.blocks.{level}" for level in (0, 1, 2)},
}
_WINDOW = 41, 41


def migrate_weight_names[Array](arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Rename the layers as `NucleusUNet` does. Activation ranges are of no further use."""
    parts = {name: name.partition(".") for name in arrays if not name.endswith(".range")}
    return {
        _LAYER_NAMES.get(layer, layer) + dot + suffix: arrays[name]
        for name, (layer, dot, suffix) in parts.items()
    }


def normalize_v2_inputs(inputs: NDArray[np.uint8]) -> Maps:
    """Return the input of `ARCHITECTURE_V2`, whose local statistics were computed per pixel."""
    batch = np.zeros((len(inputs), NORMALIZED_CHANNELS, *inputs.shape[1:3]), np.float32)
    for pixels, padded in zip(inputs, batch, strict=True):
        flags = pixels[..., 3]
        valid = np.s_[: np.count_nonzero(flags[:, 0]), : np.count_nonzero(flags[0])]
        maps = padded[:, *valid]
        colours, relative = maps[:3], maps[3:6]
        colours[:] = cv2.split(pixels[valid])[:3]
        for colour, difference in zip(colours, relative, strict=True):
            np.subtract(colour, cv2.blur(colour, _WINDOW), out=difference)
        variance = cv2.blur(np.einsum("cyx,cyx->yx", relative, relative), _WINDOW)
        contrast = np.sqrt(variance / 3 + 1.5**2)
        relative /= contrast
        colours -= 150
        colours /= 75
        np.log(contrast / 15, out=maps[6])
        maps[7] = 1 if flags[0, 0] == PixelFlag.WORKING_SCALE else -1
    return batch
