"""Wrap ResNet50 and timm models as modules from uint8 tiles to feature maps."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from safetensors.torch import load_file
from torch import Tensor, nn

from ...errors import InputError
from ...torch_runtime import block_triton_in_viewer
from .layout import IMAGENET_MEAN, IMAGENET_STD, RESNET50, RESNET_STAGES, WeightsSource

_MAX_CAUSE_LENGTH = 400


class FeatureExtractor(nn.Module):
    """Maps ``(n, h, w, 3)`` uint8 to feature maps, channels first.

    Given a ``grid_shape``, it averages them into that many rows and columns, channels last.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, body: Any, input_size: int, mean: ArrayLike, std: ArrayLike) -> None:
        super().__init__()
        self.body, self.input_size = body, input_size
        for name, values in (("mean", mean), ("std", std)):
            self.register_buffer(name, torch.tensor(np.asarray(values, np.float32))[:, None, None])

    def forward(
        self, tiles: Tensor, grid_shape: tuple[int, int] | None = None
    ) -> tuple[Tensor, ...]:
        maps = self.extract_maps((tiles.permute(0, 3, 1, 2).float() - self.mean) / self.std)
        if grid_shape is None:
            return tuple(maps)
        rows, columns = grid_shape
        cells = (stage.unflatten(3, (columns, -1)).unflatten(2, (rows, -1)) for stage in maps)
        means = [stage.mean(dim=(3, 5), dtype=torch.float32) for stage in cells]
        return (torch.cat(means, dim=1).movedim(1, 3),)

    def extract_maps(self, images: Tensor) -> Sequence[Tensor]:
        """Return the last map of a timm model. A transformer's positions are its patches."""
        features = self.body.forward_features(images)
        if features.ndim == 3:
            patches = features[:, getattr(self.body, "num_prefix_tokens", 0) :]
            features = patches.unflatten(1, (round(int(patches.shape[1]) ** 0.5), -1))
        elif features.shape[2] == features.shape[3]:
            return [features]
        return [features.permute(0, 3, 1, 2)]


class PooledExtractor(FeatureExtractor):
    """Gives a timm model's description of a whole tile, as a map with one position."""

    def extract_maps(self, images: Tensor) -> Sequence[Tensor]:
        pooled = self.body.forward_head(self.body.forward_features(images), pre_logits=True)
        return [pooled[..., None, None]]


class ResNetExtractor(FeatureExtractor):
    """Gives the last three stages of torchvision's ResNet50, after any stem."""

    includes_stem = False

    def extract_maps(self, images: Tensor) -> Sequence[Tensor]:
        stem = self.body.maxpool(self.body.conv1(images).relu())
        features = self.body.layer1(stem)
        stages = [features := getattr(self.body, stage)(features) for stage in RESNET_STAGES]
        return [stem, *stages] if self.includes_stem else stages


def load_extractor(source: WeightsSource) -> FeatureExtractor:
    block_triton_in_viewer()
    if source.outputs == "stages":
        body = _load_resnet50(source.path)
        return ResNetExtractor(body, RESNET50.side, IMAGENET_MEAN, IMAGENET_STD).eval()
    import timm

    try:
        body = timm.create_model(f"local-dir:{source.path.parent}", pretrained=True, num_classes=0)
    except Exception as error:  # timm has no error class for a bad config or bad weights.
        raise describe_failure(source, error) from error
    config: Any = body.pretrained_cfg
    extractor = PooledExtractor if source.outputs == "pooled" else FeatureExtractor
    mean, std = 255 * np.array([config["mean"], config["std"]])
    return extractor(body, config["input_size"][1], mean, std).eval()


def describe_failure(source: WeightsSource, error: Exception) -> InputError:
    cause = " ".join(f"{type(error).__name__}: {error}".split())[:_MAX_CAUSE_LENGTH]
    return InputError(f"The backbone in {source.path.parent} could not be converted: {cause}")


def _load_resnet50(path: Path) -> nn.Module:
    """Return torchvision's ResNet50, with each batch norm folded into its convolution."""
    import torchvision
    from torch.nn.utils.fusion import fuse_conv_bn_eval

    model: nn.Module = torchvision.models.resnet50().eval()
    model.load_state_dict(load_file(path))
    for parent in list(model.modules()):
        children = list(parent.named_children())
        for (name, layer), (norm_name, norm) in pairwise(children):
            if isinstance(layer, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                parent.add_module(name, fuse_conv_bn_eval(layer, norm))
                parent.add_module(norm_name, nn.Identity())
    return model
