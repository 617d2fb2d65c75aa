"""Rebuild the int8 model of a shipped nucleus network, from crops of the training images.

python tools/quantize_network.py default ../shared/data
"""

import sys
from pathlib import Path

import numpy as np

from napari_fuzzy_pathology.models.nucleus_export import quantize_nucleus_network
from napari_fuzzy_pathology.models.nucleus_network import get_quantized_path, load_shipped_network
from napari_fuzzy_pathology.models.registry import REGISTRY
from napari_fuzzy_pathology.progress import silent
from napari_fuzzy_pathology.training.config import read_config
from napari_fuzzy_pathology.training.datasets import find_datasets
from napari_fuzzy_pathology.training.nucleus_crops import CROP_SIZE, sample_training_crop
from napari_fuzzy_pathology.training.nucleus_training import read_sources

CROP_COUNT, SYNTHETIC_COUNT = 500, 100


def main(name: str, data: str) -> None:
    configs = read_config(Path(__file__).with_name("nucleus-recipe.toml")).datasets
    datasets = find_datasets(configs, [Path(data)], missing_ok=True)
    sources, _ = read_sources(datasets, None, SYNTHETIC_COUNT, "cpu", silent)
    network, rng = load_shipped_network(name), np.random.default_rng(0)
    crops = (sample_training_crop(sources, CROP_SIZE, rng)[0] for _ in range(CROP_COUNT))
    model = quantize_nucleus_network(network.architecture, network.weights, crops)
    get_quantized_path(REGISTRY[name].weights).write_bytes(model)


if __name__ == "__main__":
    main(*sys.argv[1:])
