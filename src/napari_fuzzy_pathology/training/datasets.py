"""Read datasets of labelled nuclei, and split them by patient."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from ..errors import InputError
from ..image.readers.opening import read_picture
from ..image.readers.suffixes import IMAGE_SUFFIXES
from ..image.rgb import RGB
from ..nuclei.labels import compact_labels
from ..nuclei.stains import stain_of, with_channel
from .config import DatasetConfig
from .examples import ANY_SECTION_TYPE, ANY_TYPE, UNKNOWN, UNTYPED, Example, encode_types

Split = Literal["training", "tuning", "test"]


class AnnotationDirectory:
    """Finds the file that has an image's stem, with any suffix."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._paths = {path.stem: path for path in directory.iterdir()}

    def find_path(self, image_path: Path) -> Path:
        if image_path.stem not in self._paths:
            raise InputError(
                f"{self._directory} has no file named {image_path.stem}, "
                f"for the image {image_path.name}."
            )
        return self._paths[image_path.stem]


@dataclass(frozen=True, eq=False)
class NucleusDataset:
    """The directory that a `DatasetConfig` describes."""

    directory: Path
    config: DatasetConfig

    @property
    def name(self) -> str:
        return self.directory.name

    @cached_property
    def annotations(self) -> dict[str, AnnotationDirectory]:
        paths = (self.directory / kind for kind in ("masks", "types", "ignore", "points", "boxes"))
        return {path.name: AnnotationDirectory(path) for path in paths if path.is_dir()}

    @cached_property
    def keys(self) -> dict[Path, str]:
        """For each image, the text that ``group`` and ``test`` are matched against."""
        paths = list_images(self.directory / "images")
        if not self.config.group_column:
            return {path: path.stem for path in paths}
        column = pd.read_csv(self.directory / "index.csv", index_col=0)[self.config.group_column]
        return {path: str(column[path.stem]) for path in paths}

    def get_group(self, path: Path) -> str:
        match = self.config.group.search(self.keys[path]) if self.config.group else None
        return match[1] if match else f"{self.name}/{self.keys[path]}"

    def assign_splits(self) -> dict[str, Split]:
        """Assign groups in the order of their hashes: a sixth to test, and a twelfth to tune."""
        groups = {self.get_group(path): key for path, key in self.keys.items()}
        splits: dict[str, Split] = {}
        for index, group in enumerate(sorted(groups, key=_hash_group)):
            is_test = self.config.test.search(groups[group]) if self.config.test else index % 6 == 0
            if is_test or not self.config.share:
                splits[group] = "test"
            else:
                splits[group] = "tuning" if index % 12 == 7 else "training"
        return splits

    def read_table(self, kind: str, path: Path) -> pd.DataFrame:
        """Read an image's ``points`` or ``boxes``."""
        return pd.read_csv(self.annotations[kind].find_path(path))

    def read_example(self, path: Path) -> Example:
        """Read an image with its mask. Pixels that are set in ``ignore`` are unknown."""
        image = read_nuclear_stain(path)
        planes = {
            kind: read_labels(self.annotations[kind].find_path(path))
            for kind in self.annotations.keys() & {"masks", "types", "ignore"}
        }
        labels = compact_labels(planes["masks"], image.shape[:2])[0]
        codes = np.zeros(labels.max() + 1, np.uint8)
        if "types" in planes:
            codes[labels] = planes["types"]
        if "ignore" in planes:
            labels[planes["ignore"] > 0] = UNKNOWN
        return Example(image, labels, self.config.stain, self.encode_type_codes(codes))

    def encode_type_codes(self, codes: ArrayLike) -> NDArray[np.uint8]:
        """Turn the dataset's type codes into partial labels."""
        if self.config.smear or self.config.stain == "fluorescence":
            default = UNTYPED
        else:
            default = ANY_SECTION_TYPE if self.config.stain in ("h&e", "immunostain") else ANY_TYPE
        lookup = np.full(256, default, np.uint8)
        for code, names in self.config.types.items():
            lookup[code] = encode_types(names)
        return lookup[np.asarray(codes)]


def find_datasets(
    configs: Mapping[str, DatasetConfig], roots: Sequence[Path], *, missing_ok: bool = False
) -> list[NucleusDataset]:
    """Return each dataset from the first of ``roots`` that has its directory."""
    datasets = []
    for name, config in configs.items():
        if directories := [root / name for root in roots if (root / name).is_dir()]:
            datasets.append(NucleusDataset(directories[0], config))
        elif not missing_ok:
            raise InputError(f"There is no dataset {name} in {' or '.join(map(str, roots))}.")
    return datasets


def select_split(
    datasets: Sequence[NucleusDataset], split: Split
) -> dict[NucleusDataset, list[Path]]:
    """Return each dataset's images of one split. A group that any holds out trains in none."""
    splits = {dataset: dataset.assign_splits() for dataset in datasets}
    held_out = {
        group for groups in splits.values() for group in groups if groups[group] != "training"
    }
    return {
        dataset: [
            path
            for path in dataset.keys
            if splits[dataset][group := dataset.get_group(path)] == split
            and not (split == "training" and group in held_out)
        ]
        for dataset in datasets
    }


def list_images(directory: Path) -> list[Path]:
    paths = [path for path in directory.glob("[!.]*") if path.suffix.lower() in IMAGE_SUFFIXES]
    if not paths:
        raise InputError(f"There are no images in {directory}.")
    return sorted(paths)


def read_labels(path: Path) -> NDArray[Any]:
    """Read a label image. In one that was saved in colour, each colour but black is a label."""
    image = read_picture(path)
    if image.is_colour:
        return image.read().astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)
    return image.values()[..., 0]


def read_nuclear_stain(path: Path) -> RGB:
    return stain_of(*with_channel(read_picture(path), None)).read()


def _hash_group(group: str) -> bytes:
    return hashlib.sha256(group.encode()).digest()
