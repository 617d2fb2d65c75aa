"""Run a nucleus network on images that are already at its scale."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..image.rgb import RGB
from .backends.base import Backend, BackendCache
from .backends.devices import resolve_device
from .backends.onnx_backend import OnnxBackend, attach_weights
from .migrations import normalize_v2_inputs
from .nucleus_io import Maps, pack_inputs
from .nucleus_network import NucleusNetwork, get_quantized_path, load_graph
from .registry import REGISTRY

_BACKENDS = BackendCache[Backend](capacity=3)


class Prediction(NamedTuple):
    """A network's outputs for one image."""

    maps: Maps
    """The channels of `Output`, at the image's size."""
    embedding: Maps | None
    """At 1/4 of the padded image's size. None if the network has none."""


def get_backend(network: NucleusNetwork, device: str) -> Backend:
    """Return the cached backend. A CPU runs shipped networks in int8, and others in float32."""
    device = resolve_device(device)
    return _BACKENDS.get_or_build((network, device), lambda: _build_backend(network, device))


def _build_backend(network: NucleusNetwork, device: str) -> Backend:
    backend: Backend
    if device != "cpu":
        from .backends.torch_backend import TorchBackend
        from .blocks import load_weights
        from .nucleus_unet import NucleusUNet

        module = load_weights(NucleusUNet(network.architecture), network.weights)
        backend = TorchBackend(module, device)
    elif network.name:
        backend = OnnxBackend(get_quantized_path(REGISTRY[network.name].weights))
    else:
        backend = OnnxBackend(attach_weights(load_graph(network.architecture), network.weights))
    if network.architecture.embedding_width:
        return backend
    return lambda inputs: backend(normalize_v2_inputs(inputs))


def predict(images: Sequence[RGB], backend: Backend, *, scale_known: bool) -> list[Prediction]:
    """Run the images as one batch."""
    packed, *embeddings = backend(pack_inputs(images, scale_known=scale_known))
    return [
        Prediction(
            shuffle_pixels(packed[index], *image.shape[:2]),
            embeddings[0][index] if embeddings else None,
        )
        for index, image in enumerate(images)
    ]


def shuffle_pixels(packed: Maps, height: int, width: int) -> Maps:
    """Do as `torch.nn.functional.pixel_shuffle` by 2, which ONNX Runtime is slower at, and crop."""
    maps = np.empty((len(packed) // 4, height, width), np.float32)
    for corner in range(4):
        target = maps[:, corner // 2 :: 2, corner % 2 :: 2]
        target[:] = packed[corner::4, : target.shape[1], : target.shape[2]]
    return maps
