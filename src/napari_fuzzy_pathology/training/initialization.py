"""Initialize a nucleus network at random, or from another one of any size."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ..models.blocks import Convolution
from ..models.nucleus_io import Architecture
from ..models.nucleus_unet import NucleusUNet


def initialize_module(
    architecture: Architecture, seed: int, start: Mapping[str, NDArray[np.float32]] | None = None
) -> NucleusUNet:
    """Return a module with He initialization, and with each layer of ``start`` that it has too.

    New residual blocks start as the identity, and narrower ones retain the strongest channels.
    """
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        module = NucleusUNet(architecture, pretrained=not start)
        for name, layer in module.named_modules():
            if isinstance(layer, Convolution):
                gain = {"second": 0, "head": 0.1, "output": 0.3}.get(name.rpartition(".")[2], 1)
                nn.init.kaiming_normal_(layer.weight).data.mul_(gain)
                layer.bias.data.zero_()  # type: ignore[union-attr]
    state = module.state_dict()
    weights = {
        name: torch.tensor(values) for name, values in (start or {}).items() if name in state
    }
    for block in {name.removesuffix(".first.bias") for name in weights if "first.bias" in name}:
        _prune_block(weights, block, len(state[f"{block}.first.bias"]))
    if all(values.shape == state[name].shape for name, values in weights.items()):
        module.load_state_dict(weights, strict=False)
        return module
    raise ValueError(f"start has widths that cannot be converted to {architecture}")


def _prune_block(weights: dict[str, Tensor], block: str, hidden_width: int) -> None:
    first, second = weights[f"{block}.first.weight"], weights[f"{block}.second.weight"]
    importance = first.flatten(1).norm(dim=1) * second.transpose(0, 1).flatten(1).norm(dim=1)
    retained = importance.argsort(descending=True)[:hidden_width].sort().values
    weights[f"{block}.first.weight"] = first[retained]
    weights[f"{block}.first.bias"] = weights[f"{block}.first.bias"][retained]
    weights[f"{block}.second.weight"] = second[:, retained]
