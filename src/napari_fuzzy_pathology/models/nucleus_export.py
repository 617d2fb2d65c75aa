"""Export and quantize nucleus networks."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray

from .backends.onnx_backend import attach_weights
from .export import export_graph
from .migrations import normalize_v2_inputs
from .nucleus_io import NORMALIZED_CHANNELS, Architecture
from .nucleus_network import Arrays, load_graph
from .nucleus_unet import NucleusUNet
from .quantization import measure_ranges, quantize_model

# The first and last layers are cheap, and their errors would count most.
_FLOAT_LAYERS = "encoder.stages.0.0", "head", "embedding_head.output"
_CLIPPED_FRACTION = 0.02  # Finer steps for the other images are worth more.
_NEGATIVE_FRACTION = 0.35


def export_nucleus_graph(architecture: Architecture) -> bytes:
    module = NucleusUNet(architecture)
    if architecture.embedding_width:
        return export_graph(module, torch.zeros((2, 64, 96, 4), dtype=torch.uint8), (0, 1, 2))
    return export_graph(module, torch.zeros((2, NORMALIZED_CHANNELS, 64, 96)), (0, 2, 3))


def quantize_nucleus_network(
    architecture: Architecture, weights: Arrays, crops: Iterable[NDArray[np.uint8]]
) -> bytes:
    """Return an int8 model for any CPU, whose ranges suit ``crops``."""
    inputs: Iterable[NDArray[Any]] = crops
    if not architecture.embedding_width:
        inputs = (normalize_v2_inputs(crop[None])[0] for crop in crops)
    model = onnx.load_from_string(attach_weights(load_graph(architecture), weights))
    return quantize_model(
        model,
        measure_ranges(model, inputs, _CLIPPED_FRACTION),
        float_layers=_FLOAT_LAYERS,
        reduce_range=True,
        negative_fraction=_NEGATIVE_FRACTION,
    )[0]
