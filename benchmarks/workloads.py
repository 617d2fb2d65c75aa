"""The work that `speed.py` times, at any multiple of its usual size.

As a script, this does one piece of work in a process of its own, which loads no peer.
"""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import cv2
import numpy as np
from common import Work, read, seconds, write_slide

import napari_fuzzy_pathology as fp

_UPDATES = 20
_IMAGES_PER_SET = 4
_SCRATCH = tempfile.TemporaryDirectory()


class Race(NamedTuple):
    """Our call, how to get the peer's from the module `peers`, and how to compare the results."""

    ours: Work
    peer: Callable[[ModuleType], Work]
    agreement: Callable[[Any, Any], str] | None = None


class Row(NamedTuple):
    """A line of the table. ``prepare`` takes the data folder and the multiple of the usual size."""

    section: str
    name: str
    peer: str
    prepare: Callable[[Path, int], Race]
    needs: str = "numpy"
    """The module of a peer that is installed by hand."""


def enlarged(image: np.ndarray, times: int) -> np.ndarray:
    """Return a mosaic of that many times the area, with noise so that colours do not repeat."""
    if times == 1:
        return image
    mosaic = np.tile(image, (2, times // 2, 1))
    noise = np.random.default_rng(0).integers(2, size=mosaic.shape, dtype=np.uint8)
    return np.minimum(mosaic, 254) + noise


def field(kind: str, data: Path, times: int) -> np.ndarray:
    """Return 800×600 pixels: a smear, of few distinct colours, or H&E, of very many."""
    if kind == "H&E":
        return enlarged(
            read(min(data.glob("nuclei/he_monuseg/images/*")))[:600, :800].copy(), times
        )
    smear = read(min(data.glob("nuclei/blood_cellavision/images/*")))
    return enlarged(cv2.resize(smear, (800, 600)), times)


def tiles(data: Path, count: int) -> np.ndarray:
    image = read(data / "tumour_regions/images/1015.jpg")[: 224 * 9, : 224 * 18]
    return np.resize(image.reshape(9, 224, 18, 224, 3).swapaxes(1, 2), (count, 224, 224, 3))


def fcm(samples: np.ndarray, n_clusters: int, m: float) -> Race:
    start = 0.9 * samples[np.linspace(0, len(samples) - 1, n_clusters).astype(int)] + 0.01
    return Race(
        partial(fp.fcm, samples, n_clusters, m=m, init=start, max_iter=_UPDATES, tol=0),
        lambda peers: peers.scikit_fuzzy(samples, start, m, _UPDATES),
        lambda ours, theirs: f"memberships within {np.abs(ours.membership - theirs).max():.0e}",
    )


def pixels(kind: str, data: Path, times: int) -> Race:
    return fcm(field(kind, data, times).reshape(-1, 3), 3, 1.5)


def floats(count: int, dimensions: int, m: float, data: Path, times: int) -> Race:
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(times * count, dimensions))
    means = rng.normal(0, 2, (5, dimensions))
    for part in np.array_split(samples, 100):  # In parts, so that this is not the peak of memory.
        part += means[rng.integers(5, size=len(part))]
    return fcm(samples, 5, m)


def floats_against_fcmeans(count: int, dimensions: int, m: float, data: Path, times: int) -> Race:
    ours = floats(count, dimensions, m, data, times).ours
    return Race(ours, lambda peers: peers.fuzzy_c_means(ours.args[0], 5, m, _UPDATES))


def segment(kind: str, data: Path, times: int) -> Race:
    image = field(kind, data, times)
    return Race(partial(fp.segment, image), lambda peers: peers.k_means(image))


def wolves(kind: str, data: Path, times: int) -> Race:
    image = field(kind, data, times)
    return Race(partial(fp.segment, image, "fcmgwo"), lambda _: partial(fp.segment, image))


def indices(data: Path, times: int) -> Race:
    samples = field("H&E", data, times).reshape(-1, 3)
    partition = fp.fcm(samples, 3)
    return Race(
        partial(fp.validity, samples, partition),
        lambda peers: peers.two_indices(samples, partition.labels),
    )


def fields(folder: str, data: Path, times: int) -> list[np.ndarray]:
    paths = sorted(data.glob(f"nuclei/{folder}/images/*"))[-_IMAGES_PER_SET:]
    return [enlarged(read(path), times) for path in paths]


def tables(images: list[np.ndarray], **options: Any) -> Work:
    return lambda: [fp.find_nuclei(image, **options).table for image in images]


def against_instanseg(device: str, model: str, data: Path, times: int) -> Race:
    images = fields("he_monuseg", data, times)
    ours = tables(images, pixel_size=0.25, device=device, model=model)
    return Race(ours, lambda peers: peers.instanseg_network(images, device))


def scale_estimated(data: Path, times: int) -> Race:
    images = fields("he_monuseg", data, times)
    return Race(tables(images), lambda _: tables(images, pixel_size=0.25), _counts)


def against_watershed(folder: str, diameter: int, data: Path, times: int) -> Race:
    images = fields(folder, data, times)
    ours = tables(images, diameter=diameter)
    return Race(ours, lambda peers: peers.watershed(images, diameter), _counts)


def _counts(*results: list[Any]) -> str:
    return "{:,} nuclei against {:,}".format(*(sum(map(len, each)) for each in results))


def features(device: str, peer: str, data: Path, times: int) -> Race:
    from napari_fuzzy_pathology.models.backbones.layout import compute_cosines

    stack = tiles(data, times * (64 if device == "cpu" else 2048))

    def of_peer(peers: ModuleType) -> Work:
        if peer == "torchvision":
            batches = (1, 2, 4, 8) if device == "cpu" else (32, 128, 256)
            return peers.torchvision_loop(stack, device, batches)
        return peers.onnx_runtime(stack, tiles(data, 96)[64:] if peer == "8 bits" else None)

    def agreement(*results: np.ndarray) -> str:
        exact = fp.extract_features(stack, fp.Backbone(device=device, exact=True))
        least = (compute_cosines(each, exact).min() for each in results)
        return "least cosine to float32 {:.4f} against {:.4f}".format(*least)

    return Race(partial(fp.extract_features, stack, fp.Backbone(device=device)), of_peer, agreement)


def slide(data: Path, times: int) -> Path:
    """Write a slide with 21 megapixels of tissue, or that many times as much."""
    tissue_side = round(18 * times**0.5) * 256
    tissue = read(data / "tumour_regions/images/1019.jpg")[:2048, :2048]
    return write_slide(new_folder() / "slide.tif", tissue_side + 3584, tissue, tissue_side)


def new_folder() -> Path:
    return Path(tempfile.mkdtemp(dir=_SCRATCH.name))


def slide_nuclei(data: Path, times: int) -> Race:
    path = slide(data, times)
    return Race(
        lambda: fp.run_cohort(fp.SegmentJob(), [path], new_folder()),
        lambda _: lambda: fp.find_nuclei(fp.read_image(path)),
    )


def slide_map(data: Path, times: int) -> Race:
    path = slide(data, times)

    def tile_by_tile(peers: ModuleType) -> Work:
        image = fp.read_image(path)
        found = fp.embed_tiles(image, backbone="resnet50")
        same = [image.read(found.grid.window(*place)) for place in found.places]
        return peers.torchvision_loop(np.stack(same), "cpu", (4,))

    return Race(lambda: fp.map_tissue(fp.read_image(path)), tile_by_tile)


_KINDS = "smear", "H&E"
_FLOATS = (200_000, 3, 2), (100_000, 16, 1.7), (50_000, 64, 1.5), (20_000, 256, 1.3)
_SETS = {
    "1000×1000 H&E": ("he_monuseg", 24),
    "512×512 H&E": ("he_tnbc", 20),
    "508×380 Pap fields": ("pap_fields", 9),
    "300×300 blood cells": ("blood_cellavision", 105),
    "120×120 blood cells": ("blood_jtsc", 45),
}
_FEATURES = {
    "torchvision": "torchvision in float32, at its best batch size",
    "float32": "ONNX Runtime in float32",
    "8 bits": "ONNX Runtime's own quantiser",
}
_HE, _INSTANSEG = "`find_nuclei` with its table, 1000×1000 H&E", "InstanSeg's bare network"
ROWS = [
    Row(
        "nuclei",
        f"{_HE}, pixel size known",
        _INSTANSEG,
        partial(against_instanseg, "cpu", "default"),
        "instanseg",
    ),
    Row("nuclei", "The same, scale estimated", "the row above", scale_estimated),
    Row(
        "nuclei",
        f'{_HE}, `model="fast"`',
        _INSTANSEG,
        partial(against_instanseg, "cpu", "fast"),
        "instanseg",
    ),
    *(
        Row("watershed", f"`find_nuclei`, {name}", "scikit-image", partial(against_watershed, *of))
        for name, of in _SETS.items()
    ),
    Row("slide", "A slide's nuclei, from file to every output", "our search alone", slide_nuclei),
    Row("slide", "A slide's tissue map, from its file", "a torchvision loop", slide_map),
    *(
        Row("features", "`extract_features`, 64 tiles", name, partial(features, "cpu", peer))
        for peer, name in _FEATURES.items()
    ),
    *(Row("pixels", f"FCM on pixels, {k}", "scikit-fuzzy", partial(pixels, k)) for k in _KINDS),
    *(
        Row("floats", f"FCM on {n:,} × {d} floats, m = {m}", peer, partial(race, n, d, m), needs)
        for n, d, m in _FLOATS
        for peer, race, needs in (
            ("scikit-fuzzy", floats, "skfuzzy"),
            ("fuzzy-c-means", floats_against_fcmeans, "fcmeans"),
        )
    ),
    *(Row("segment", f"`segment`, {k}", "KMeans", partial(segment, k)) for k in _KINDS),
    *(Row("segment", f"FCMGWO, {k}", "our FCM", partial(wolves, k)) for k in _KINDS),
    Row("segment", "Seven validity indices", "scikit-learn's two", indices),
    Row(
        "gpu",
        f"{_HE}, on a GPU",
        _INSTANSEG,
        partial(against_instanseg, "cuda", "default"),
        "instanseg",
    ),
    Row(
        "gpu",
        "`extract_features`, 2,048 tiles on a GPU",
        _FEATURES["torchvision"],
        partial(features, "cuda", "torchvision"),
    ),
]

if __name__ == "__main__":
    index, data, times = sys.argv[1:]
    work = ROWS[int(index)].prepare(Path(data), int(times)).ours
    first = seconds(work)
    later = [seconds(work) for _ in range(3 if first < 3 else int(first < 20))]
    print(first, np.median(later or [first]))
