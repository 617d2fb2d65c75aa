"""The inputs and outputs of the histology network, which describes every 8 µm of a section."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..formats import Format
from .registry import REGISTRY

FORMAT = Format("histology network", 1)
ENTRY = REGISTRY["histology"]

OUTPUT_STRIDE = 8
STRIDE = 16
"""Of its coarsest level. The sides of an input are multiples of it."""

TISSUES = "epithelium", "stroma", "lymphocytes", "fat", "muscle", "mucus", "empty"
CELL_TYPES = "lymphocyte", "epithelial", "stromal"
SPECIMENS = "H&E", "immunostain", "smear", "fluorescence", "other"
OUTPUTS = dict(
    zip(ENTRY.outputs, (len(TISSUES), len(CELL_TYPES), len(SPECIMENS), 1, 48), strict=True)
)
"""The channel count of each output, in order. All but the last are logits."""


def read_histology_weights(path: Path) -> dict[str, NDArray[np.float32]]:
    with FORMAT.reading_arrays(path) as arrays:
        return {name: values.astype(np.float32) for name, values in arrays.items()}
