"""The convolutional blocks that the nucleus and tissue networks share."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional


class Convolution(nn.Conv2d):
    """A padded convolution with an optional ReLU. Training may set ``norm`` to a batch norm."""

    def __init__(
        self, in_width: int, out_width: int, size: int = 3, stride: int = 1, *, relu: bool = True
    ) -> None:
        super().__init__(in_width, out_width, size, stride, padding=(size - 1) // 2)
        self.relu = relu
        self.norm: nn.Module = nn.Identity()

    def forward(self, input: Tensor) -> Tensor:
        output: Tensor = self.norm(super().forward(input))
        return output.relu_() if self.relu else output


class ResidualBlock(nn.Module):
    """ResNet's basic block (He et al., 2016). With a ``stride``, it widens to ``hidden_width``."""

    def __init__(self, width: int, hidden_width: int | None = None, stride: int = 1) -> None:
        super().__init__()
        hidden_width = hidden_width or width
        out_width = width if stride == 1 else hidden_width
        self.first = Convolution(width, hidden_width, stride=stride)
        self.second = Convolution(hidden_width, out_width, relu=False)
        self.skip = (
            nn.Identity() if stride == 1 else Convolution(width, out_width, 1, stride, relu=False)
        )

    def forward(self, features: Tensor) -> Tensor:
        output: Tensor = self.second(self.first(features)) + self.skip(features)
        return output.relu_()


def merge_levels(coarse: Tensor, fine: Tensor) -> Tensor:
    """Upsample ``coarse`` twofold, add ``fine`` and apply a ReLU."""
    return (functional.interpolate(coarse, scale_factor=2.0) + fine).relu_()


def load_weights[Module: nn.Module](
    module: Module, weights: Mapping[str, NDArray[np.float32]]
) -> Module:
    """Load a complete state into ``module``, and return it in evaluation mode."""
    module.load_state_dict({name: torch.tensor(values) for name, values in weights.items()})
    return module.eval()


def get_weights(module: nn.Module) -> dict[str, NDArray[np.float32]]:
    return {name: v.cpu().contiguous().numpy().copy() for name, v in module.state_dict().items()}
