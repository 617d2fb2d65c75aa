"""A training image with its labels, and a file of many."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile

import cv2
import numpy as np

from napari_fuzzy_pathology.models.histology_io import TISSUES

PIXEL_SIZE = 0.7
"""In micrometres. Crops are enlarged as well as shrunk."""
ANYTHING = 2 ** len(TISSUES) - 1


class Example(NamedTuple):
    """``allowed`` has a bit for each tissue that a pixel may be; ``cell_types`` count from 1."""

    source: str
    name: str
    image: np.ndarray
    allowed: np.ndarray
    cell_types: np.ndarray | None = None
    specimen: str = "H&E"
    malignant: bool | None = None
    held_out: bool = False


def encode_tissue(tissue: str) -> int:
    return 1 << TISSUES.index(tissue)


def resample(image: np.ndarray, zoom: float) -> np.ndarray:
    method = cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC
    return cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=method)


def write_examples(path: Path, examples: Iterable[Example]) -> None:
    with ZipFile(path, "w") as file:
        for number, each in enumerate(examples):
            types = 0 * each.allowed if each.cell_types is None else each.cell_types
            labels = each.allowed + (types.astype(np.uint16) << 8)
            facts = each._replace(image=None, allowed=None, cell_types=None)
            jpeg = cv2.imencode(".jpg", each.image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 82])
            png = cv2.imencode(".png", labels, [cv2.IMWRITE_PNG_COMPRESSION, 6])
            file.writestr(f"{number}.jpg", jpeg[1].tobytes())
            file.writestr(f"{number}.png", png[1].tobytes())
            file.writestr(f"{number}.json", json.dumps(facts))


def read_examples(path: Path) -> list[Example]:
    def decode_image(name: str) -> np.ndarray:
        return cv2.imdecode(np.frombuffer(file.read(name), np.uint8), cv2.IMREAD_UNCHANGED)

    examples = []
    with ZipFile(path) as file:
        for number in range(len(file.namelist()) // 3):
            types, allowed = np.array(np.divmod(decode_image(f"{number}.png"), 256), np.uint8)
            facts = Example(*json.loads(file.read(f"{number}.json")))
            image = decode_image(f"{number}.jpg")[..., ::-1].copy()
            examples.append(facts._replace(image=image, allowed=allowed, cell_types=types))
    return examples
