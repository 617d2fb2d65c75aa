"""Rebuild the activation ranges from which the int8 backbone is made.

    python tools/calibrate_backbone.py ../shared/data

Only every other image is used, and none of the tumour regions or slides, so that
``benchmarks/resnet50.py`` can check the result on the rest.
"""

import sys
from pathlib import Path

import cv2
import numpy as np
import skimage.data
from safetensors.numpy import save_file

from napari_fuzzy_pathology.image.image import Image
from napari_fuzzy_pathology.image.resizing import read_each
from napari_fuzzy_pathology.image.window import Window
from napari_fuzzy_pathology.models.backbones.conversion import RANGES_PATH, export_with_stem
from napari_fuzzy_pathology.models.backbones.hub import find_weights
from napari_fuzzy_pathology.models.backbones.layout import WeightsSource
from napari_fuzzy_pathology.models.backbones.modules import load_extractor
from napari_fuzzy_pathology.models.quantization import measure_ranges

SIDE = 224


def sample_tiles(data: Path) -> np.ndarray:
    rng = np.random.default_rng(0)
    images = [skimage.data.immunohistochemistry(), skimage.data.astronaut()] * 3
    counts = dict.fromkeys(sorted(data.glob("nuclei/*/images")), 8)
    counts |= {data / "breakhis/benign": 24, data / "breakhis/malignant": 24}
    for directory, count in counts.items():
        for path in rng.choice(sorted(directory.iterdir())[::2], count):
            images.append(cv2.imread(str(path))[..., ::-1])
    tiles = []
    for image in images:
        side = int(min(*image.shape[:2], SIDE * 2 ** rng.uniform(-0.5, 1.2)))
        top, left = (rng.integers(length - side + 1) for length in image.shape[:2])
        window = Window(top, left, top + side, left + side)
        tiles += read_each(Image.of(image), [window], (SIDE, SIDE))
    return np.stack(tiles)


def main() -> None:
    model = export_with_stem(load_extractor(WeightsSource(find_weights(), "stages")))
    ranges = measure_ranges(model, sample_tiles(Path(sys.argv[1])))
    save_file({name: rows.astype(np.float16) for name, rows in ranges.items()}, RANGES_PATH)


if __name__ == "__main__":
    main()
