"""Export a downloaded backbone to ONNX, and quantize ResNet50."""

from pathlib import Path

import numpy as np
import onnx
import torch
from safetensors.numpy import load_file
from torch import Tensor, nn

from ...formats import Content
from ...storage import fingerprint
from ..export import export_module
from ..quantization import quantize_model
from ..registry import WEIGHTS_DIRECTORY
from .layout import COLUMNS, WeightsSource, compute_cosines
from .modules import FeatureExtractor, ResNetExtractor, describe_failure, load_extractor
from .onnx_extractors import Int8Extractor

RANGES_PATH = WEIGHTS_DIRECTORY / "resnet50-ranges.safetensors"

_STEM = "extractor.body.conv1"
_NEGATIVE_FRACTION = 0.5


class _ChannelsLast(nn.Module):
    """Gives an extractor's maps in the layout that int8 convolutions use, and pooling prefers."""

    def __init__(self, extractor: FeatureExtractor) -> None:
        super().__init__()
        self.extractor = extractor

    def forward(self, tiles: Tensor) -> tuple[Tensor, ...]:
        return tuple(maps.permute(0, 2, 3, 1) for maps in self.extractor(tiles))


def convert_backbone(source: WeightsSource, form: str, path: Path) -> Content:
    """Write the model in "float32" or "int8", or nothing for "metadata". Return its metadata."""
    extractor = load_extractor(source)
    if form == "int8":
        return _quantize_resnet50(extractor, path)
    example = _create_example(extractor)
    try:
        with torch.no_grad():
            width, positions = extractor(example)[-1].shape[1:3]
        if form == "float32":
            dynamic_axes = (0, 1, 2) if source.outputs == "stages" else (0,)
            export_module(_ChannelsLast(extractor), example, dynamic_axes).save(str(path))
    except (RuntimeError, ValueError, LookupError, AttributeError) as error:
        raise describe_failure(source, error) from error
    digest = fingerprint(source.path)[:16]
    return {"side": extractor.input_size, "positions": positions, "width": width, "digest": digest}


def export_with_stem(extractor: FeatureExtractor) -> onnx.ModelProto:
    """Return ResNet50 with its stem as the first output, which shows whether int8 saturates."""
    assert isinstance(extractor, ResNetExtractor)
    extractor.includes_stem = True
    return export_module(
        _ChannelsLast(extractor), _create_example(extractor), (0, 1, 2)
    ).model_proto


def _create_example(extractor: FeatureExtractor) -> Tensor:
    return torch.zeros((2, extractor.input_size, extractor.input_size, 3), dtype=torch.uint8)


def _quantize_resnet50(extractor: FeatureExtractor, path: Path) -> Content:
    """Also measure the fidelity on real tissue, since int8 sums saturate on some CPUs."""
    from skimage.data import immunohistochemistry

    ranges = {name: rows.astype(np.float32) for name, rows in load_file(RANGES_PATH).items()}
    model, (_, *stage_steps) = quantize_model(
        export_with_stem(extractor),
        ranges,
        float_layers=[_STEM],
        reduce_range=False,
        negative_fraction=_NEGATIVE_FRACTION,
    )
    path.write_bytes(model)
    steps, section = np.concatenate(stage_steps), immunohistochemistry()
    tiles = np.stack([section[start:, start:][:224, :224] for start in (0, 100, 250)])
    quantized = Int8Extractor(path, steps)(tiles, (1, 1))[:, 0, 0, COLUMNS["layer4"]]
    with torch.no_grad():
        exact = extractor(torch.tensor(tiles))[-1].mean(dim=(2, 3)).numpy()
    return {"steps": steps.tolist(), "min_cosine": float(compute_cosines(quantized, exact).min())}
