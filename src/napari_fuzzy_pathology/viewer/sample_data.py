"""The commands of File > Open Sample, named after their keys in the manifest."""

from .. import samples
from .image_layers import LayerData
from .reader import read_layers


def immunohistochemistry() -> list[LayerData]:
    return [(samples.immunohistochemistry(), {"name": "Colon"}, "image")]


def synthetic_smear() -> list[LayerData]:
    return [(samples.synthetic_smear(), {"name": "Synthetic smear"}, "image")]


def slide() -> list[LayerData]:
    return read_layers(samples.fetch_slide())
