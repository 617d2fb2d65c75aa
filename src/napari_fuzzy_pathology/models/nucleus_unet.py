"""The U-Net that predicts each pixel's nucleus, and an embedding for cell types."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .blocks import Convolution, ResidualBlock, merge_levels
from .nucleus_io import NORMALIZED_CHANNELS, TYPE_CLASSES, Architecture, Output, PixelFlag

_POOLING_STRIDE, _WINDOW_SIZE = 8, 5  # Local statistics cover 40 pixels.
_MEAN, _STD = 150, 75
_NOISE_FLOOR = 1.5 / _STD  # Prevents flat background from being stretched to full contrast.
_TYPICAL_CONTRAST = 15 / _STD


class LocalNormalization(nn.Module):
    """From `pack_inputs` to absolute colours, local contrast and the scale flag.

    No statistic is global, so a nucleus does not depend on the tile that contains it.
    """

    def forward(self, inputs: Tensor) -> Tensor:
        planes = inputs.permute(0, 3, 1, 2).float()
        flags = planes[:, 3:]
        valid = flags.clamp(max=1)
        colours = (planes[:, :3] - _MEAN) * (valid / _STD)
        coverage, sums, squares = map(_downsample, (valid, colours, colours * colours))
        window_coverage = _average_window(coverage).clamp(min=1e-6)
        means = _average_window(sums) / window_coverage
        deviations = (squares - means * (2 * sums - means * coverage)).mean(1, keepdim=True)
        contrast = (_average_window(deviations) / window_coverage + _NOISE_FLOOR**2).sqrt()
        statistics = functional.interpolate(
            torch.cat([means, 1 / contrast, (contrast / _TYPICAL_CONTRAST).log()], 1),
            scale_factor=float(_POOLING_STRIDE),
            mode="bilinear",
        )
        relative = (colours - statistics[:, :3]) * (statistics[:, 3:4] * valid)
        scale_known = 2 * flags - (PixelFlag.UNKNOWN_SCALE + PixelFlag.WORKING_SCALE) * valid
        return torch.cat([colours, relative, statistics[:, 4:] * valid, scale_known], 1)


def _downsample(maps: Tensor) -> Tensor:
    """Do as `avg_pool2d`, which ONNX Runtime is several times slower at."""
    rows = maps.unflatten(2, (-1, _POOLING_STRIDE)).mean(3)
    return rows.unflatten(3, (-1, _POOLING_STRIDE)).mean(4)


def _average_window(maps: Tensor) -> Tensor:
    return functional.avg_pool2d(maps, _WINDOW_SIZE, 1, _WINDOW_SIZE // 2)


class Encoder(nn.Module):
    """Returns features at 1/2, 1/4, 1/8 and 1/16 of the input's size."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        widths = architecture.widths
        stem = Convolution(NORMALIZED_CHANNELS, widths[0], 4, 2)
        self.stages = nn.ModuleList([nn.Sequential(stem, Convolution(widths[0], widths[0]))])
        for level, block_count in enumerate((1, 1, architecture.bottom_block_count), start=1):
            width, hidden_width = widths[level], architecture.hidden_widths[level]
            blocks = (ResidualBlock(width, hidden_width) for _ in range(block_count))
            self.stages.append(nn.Sequential(Convolution(widths[level - 1], width, 3, 2), *blocks))

    def forward(self, features: Tensor) -> list[Tensor]:
        return [features := stage(features) for stage in self.stages]


class PretrainedEncoder(nn.Module):
    """A timm ResNet on the twofold upsampled input, with the levels of `Encoder`."""

    def __init__(self, name: str, widths: Sequence[int], *, pretrained: bool) -> None:
        import timm

        super().__init__()
        body: Any = timm.create_model(
            name,
            pretrained=pretrained,
            in_chans=NORMALIZED_CHANNELS,
            features_only=True,
            out_indices=(1, 2, 3, 4),
        )
        self.body, channel_counts = body, body.feature_info.channels()
        self.projections = nn.ModuleList(
            Convolution(*pair, 1) for pair in zip(channel_counts, widths, strict=True)
        )

    def forward(self, features: Tensor) -> list[Tensor]:
        levels = self.body(functional.interpolate(features, scale_factor=2.0, mode="bilinear"))
        return [project(level) for project, level in zip(self.projections, levels, strict=True)]


class Decoder(nn.Module):
    """Adds each level to the next finer one, and returns all levels."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        widths = architecture.widths
        self.projections = nn.ModuleList(
            Convolution(coarse, fine, 1, relu=False) for fine, coarse in pairwise(widths)
        )
        self.blocks = nn.ModuleList(
            map(ResidualBlock, widths[:-1], architecture.hidden_widths[:-1], strict=True)
        )

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        levels = list(levels)
        for index in reversed(range(len(self.blocks))):
            merged = merge_levels(self.projections[index](levels[index + 1]), levels[index])
            levels[index] = self.blocks[index](merged)
        return levels


class EmbeddingHead(nn.Module):
    """Combines the three coarse levels into an embedding at 1/4 of the input's size."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        _, fine, middle, coarse = architecture.widths
        self.from_coarse = Convolution(coarse, middle, 1, relu=False)
        self.from_middle = Convolution(middle, middle, 1, relu=False)
        self.from_merged = Convolution(middle, fine, 1, relu=False)
        self.from_fine = Convolution(fine, fine, 1, relu=False)
        self.output = Convolution(fine, architecture.embedding_width, 1, relu=False)

    def forward(self, levels: list[Tensor]) -> Tensor:
        merged = merge_levels(self.from_coarse(levels[3]), self.from_middle(levels[2]))
        merged = merge_levels(self.from_merged(merged), self.from_fine(levels[1]))
        return self.output(merged)


class NucleusUNet(nn.Module):
    """Maps `pack_inputs` to the channels of `Output` and to the embedding.

    The first output has half the input's size and four times the channels, as
    `torch.nn.functional.pixel_shuffle` takes them. ``type_classifier`` is used only in training.
    """

    def __init__(self, architecture: Architecture, *, pretrained: bool = False) -> None:
        super().__init__()
        self.architecture = architecture
        self.encoder = (
            PretrainedEncoder(architecture.encoder, architecture.widths, pretrained=pretrained)
            if architecture.encoder
            else Encoder(architecture)
        )
        self.decoder = Decoder(architecture)
        self.head = Convolution(architecture.widths[0], 4 * len(Output), 1, relu=False)
        if architecture.embedding_width:
            self.normalization = LocalNormalization()
            self.embedding_head = EmbeddingHead(architecture)
            self.type_classifier = nn.Conv2d(architecture.embedding_width, len(TYPE_CLASSES), 1)

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        if not self.architecture.embedding_width:
            return (self.head(self.decoder(self.encoder(inputs))[0]),)
        levels = self.decoder(self.encoder(self.normalization(inputs)))
        return self.head(levels[0]), self.embedding_head(levels)
