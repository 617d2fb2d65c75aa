"""Rebuild the ONNX graphs that run the shipped architectures without torch.

python tools/export_graphs.py
"""

from pathlib import Path

import torch

from napari_fuzzy_pathology.models.backbones.extractors import HISTOLOGY_GRAPH_PATH
from napari_fuzzy_pathology.models.export import export_graph
from napari_fuzzy_pathology.models.histology_net import HistologyNet
from napari_fuzzy_pathology.models.migrations import ARCHITECTURE_V2
from napari_fuzzy_pathology.models.nucleus_export import export_nucleus_graph
from napari_fuzzy_pathology.models.nucleus_network import get_graph_path
from napari_fuzzy_pathology.training.config import read_config


def main() -> None:
    stages = read_config(Path(__file__).with_name("nucleus-recipe.toml")).stages
    for architecture in {
        ARCHITECTURE_V2,
        ARCHITECTURE_V2.with_embedding(),
        *(stage.architecture for stage in stages),
    }:
        if not architecture.encoder:
            get_graph_path(architecture).write_bytes(export_nucleus_graph(architecture))
    example = torch.zeros((2, 64, 96, 3), dtype=torch.uint8)
    HISTOLOGY_GRAPH_PATH.write_bytes(export_graph(HistologyNet(), example, (0, 1, 2)))


if __name__ == "__main__":
    main()
