"""What the benchmarks share: the data folder, timing, and generated slides."""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import tifffile

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.training.config import read_config
from napari_fuzzy_pathology.training.datasets import NucleusDataset, find_datasets

Work = Callable[[], object]

GLASS = 243
_TILE = 256


def parser_for(description: str, sections: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared/data")
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    return parser


def read(path: Path) -> np.ndarray:
    return fp.read_image(path).read()


def load_datasets(*roots: Path) -> list[NucleusDataset]:
    """Return those of the nucleus networks' datasets that are present."""
    configs = read_config(Path(__file__).parents[1] / "tools/nucleus-recipe.toml").datasets
    return find_datasets(configs, roots, missing_ok=True)


def render_immunostain(
    image: np.ndarray, labels: np.ndarray, fraction: float, rng
) -> tuple[np.ndarray, float]:
    """Turn H&E into a nuclear immunostain with a pale counterstain, and give its true fraction."""
    blue, pink = np.moveaxis(fp.StainVectors(dab=None).amounts(image), 2, 0)
    numbers = np.unique(labels)[1:]
    blue /= np.median(blue[labels > 0])
    strength = np.zeros(labels.max() + 1)
    strength[numbers] = (rng.random(len(numbers)) < fraction) * rng.uniform(0.25, 1.1, len(numbers))
    inside, brown = (
        cv2.GaussianBlur(m, (0, 0), 1.2) for m in (1.0 * (labels > 0), strength[labels])
    )
    counterstain = rng.uniform(0.2, 0.55) * (blue * (0.5 + 0.5 * inside) + 0.15 * pink)
    amounts = np.dstack([counterstain * (1 - 0.6 * (brown > 0.1)), brown * blue**0.6 + 0.04 * pink])
    vectors = rng.normal([(0.68, 0.64, 0.33), (0.3, 0.57, 0.76)], 0.04)
    glass = rng.uniform(205, 245) * rng.uniform(0.95, 1.03, 3)
    stained = np.clip(glass * 10 ** -(amounts @ vectors), 0, 255).astype(np.uint8)
    return cv2.imdecode(cv2.imencode(".jpg", stained)[1], 1), 100 * np.mean(strength[numbers] > 0)


def seconds(work: Work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def run_python(*words: object) -> tuple[str, float, float]:
    """Return what a new Python process prints, its seconds with start-up, and its peak MiB."""
    # A child counts its parent's memory as its own until it starts, so a small process starts it.
    measure = (
        "import resource, subprocess, sys;"
        "subprocess.run([sys.executable, *sys.argv[1:]], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", measure, *map(str, words)], text=True)
    spent = time.perf_counter() - start
    printed, _, peak = output.rstrip().rpartition("\n")
    return printed, spent, int(peak) / (2**20 if sys.platform == "darwin" else 2**10)


def run_command(*words: object) -> tuple[float, float]:
    """Return the seconds and the peak MiB of one run of the command."""
    return run_python("-m", "napari_fuzzy_pathology", *words)[1:]


def write_slide(path: Path, side: int, tissue: np.ndarray, tissue_side: int) -> Path:
    """Write a JPEG pyramid of glass, with a square of repeated tissue in the middle.

    The tissue's sides and ``side`` must be multiples of 256.
    """
    start = (side - tissue_side) // 2 // _TILE * _TILE

    def tiles(shrink: int):
        small = cv2.resize(tissue, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA)
        encoded = {}
        for top, left in np.ndindex(2 * (-(-side // shrink // _TILE),)):
            rows, columns = (np.arange(_TILE) + _TILE * i - start // shrink for i in (top, left))
            rows, columns = (
                np.where((along >= 0) & (along < tissue_side // shrink), along % length, -1)
                for along, length in zip((rows, columns), small.shape, strict=False)
            )
            key = rows.tobytes(), columns.tobytes()
            if key not in encoded:
                tile = small[np.ix_(rows, columns)]
                tile[rows < 0] = tile[:, columns < 0] = GLASS
                encoded[key] = imagecodecs.jpeg8_encode(tile, level=85)
            yield encoded[key]

    with tifffile.TiffWriter(path, bigtiff=True) as writer:
        for shrink in (1, 4, 16):
            writer.write(
                tiles(shrink),
                shape=(side // shrink, side // shrink, 3),
                dtype=np.uint8,
                tile=(_TILE, _TILE),
                compression="jpeg",
                photometric="ycbcr",
                subfiletype=int(shrink > 1),
                resolution=(2e4 / shrink,) * 2,
                resolutionunit="CENTIMETER",
                metadata=None,
            )
    return path


def repeated(data: Path, count: int) -> tuple[fp.Image, fp.Nuclei]:
    """Return copies of one field side by side, as a lazy slide with about this many nuclei."""
    from napari_fuzzy_pathology.image.raster import Raster, halved_shapes
    from napari_fuzzy_pathology.image.window import Window
    from napari_fuzzy_pathology.nuclei.runs import shifted
    from napari_fuzzy_pathology.nuclei.store import NucleusStore

    field = read(data / "tumour_regions/images/1019.jpg")[:2048, :2048]
    field = cv2.resize(field, (1024, 1024), interpolation=cv2.INTER_AREA)
    one = fp.find_nuclei(field, pixel_size=0.5)
    ((table, runs),) = one.parts()
    whole = Window.of(2 * (1024 * max(1, round((count / len(table)) ** 0.5)),))

    def level(shape: tuple[int, int]) -> Raster:
        small = cv2.resize(field, 2 * (1024 * shape[0] // whole.bottom,))

        def tiled(window: Window) -> np.ndarray:
            rows, columns = (np.arange(s.start, s.stop) % len(small) for s in window.slices)
            return small.take(rows, 0).take(columns, 1)

        return Raster.by_window((*shape, 3), np.uint8, tiled)

    store = NucleusStore(whole.shape, one.stack, table[:0])
    for window in whole.blocks(1024):
        moved = table.assign(y=table["y"] + window.top, x=table["x"] + window.left)
        store.add(0, window, moved.to_records(index=False), shifted(runs, window.top, window.left))
    image = fp.Image.of([*map(level, halved_shapes(whole.shape))], 0.5)
    nuclei = fp.Nuclei(store.labels(), store, None, one.model, one.pixel_size)
    return image, nuclei.with_table(nuclei.table)
