"""Which images the tissue network learns from, and what is known of each pixel."""

import re
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import skimage.data
from examples import ANYTHING, PIXEL_SIZE, Example, encode_tissue, resample
from scipy import ndimage
from scipy.spatial import KDTree
from sklearn.datasets import load_sample_images
from synthetic_data import synthesize_clutter, synthesize_fat

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.training.config import read_config
from napari_fuzzy_pathology.training.datasets import (
    AnnotationDirectory,
    NucleusDataset,
    find_datasets,
    read_labels,
    select_split,
)

EPITHELIUM, STROMA, LYMPHOCYTES = (
    encode_tissue(n) for n in ("epithelium", "stroma", "lymphocytes")
)
FAT, MUSCLE, MUCUS, EMPTY = (encode_tissue(n) for n in ("fat", "muscle", "mucus", "empty"))

COLON_CLASSES = {
    "ADI": FAT,
    "LYM": LYMPHOCYTES,
    "MUC": MUCUS,
    "MUS": MUSCLE,
    "NORM": EPITHELIUM | STROMA | LYMPHOCYTES,
    "STR": STROMA,
    "TUM": EPITHELIUM,
}
# Model-labelled: whole images of NuInsSeg that show one kind of tissue.
NUINSSEG_CLASSES = {
    r"oesophagus_(0[1367]|1[0-68]|2[2-57]|3[045689]|4[01])$|human_liver": EPITHELIUM,
    r"oesophagus_(09|21|33|4[45])$|epiglottis_1[12]?$|tongue_(1[23]|22)$": STROMA,
    r"tonsile_(1[12]|[2349])$": LYMPHOCYTES,
    r"subscapula_(0[126]|1[125]|22|3[237])$": FAT,
    r"tongue_(0[12]|1[14]|2[346]|32)$": MUSCLE,
    r"tibia": MUSCLE | STROMA | EMPTY,
}
# In micrometres a pixel, judged from the nuclei where the data's own figure disagrees with them.
BREAKHIS_SIZES = {40: 1.2, 100: 0.55, 200: 0.35, 400: 0.18}
UCSB_SIZE = 0.45
UNLABELLED_SIZES = {"he_monuseg": 0.25, "he_kumar": 0.3, "he_tnbc": 0.3, "he_nuinsseg": 0.32}
NOT_SECTIONS = {
    "blood_cellavision": ("smear", 0.18),
    "blood_jtsc": ("smear", 0.2),
    "blood_fields": ("smear", 0.2),
    "pap_herlev": ("smear", 0.2),
    "pap_fields": ("smear", 0.7),
    "fluo_dsb": ("fluorescence", 0.35),
}


def iterate_examples(data: Path) -> Iterator[Example]:
    """Yield every example. Those held out from the nucleus network are held out here too."""
    configs = read_config(Path(__file__).parents[1] / "nucleus-recipe.toml").datasets
    # The large datasets, which lie in no subdirectory, have no tissue labels.
    datasets = find_datasets({name: configs[name] for name in configs if "/" in name}, [data])
    for dataset, training_paths in select_split(datasets, "training").items():
        for path in dataset.keys if dataset.config.share else []:
            yield read_nucleus_example(dataset, path)._replace(held_out=path not in training_paths)
    for number, path in enumerate(sorted(data.glob("lung_regions/images/*"))):
        yield read_lung_example(path)._replace(held_out=number % 5 == 0)
    for number, path in enumerate(sorted(data.glob("colon_tiles/*/*"))):
        image = read(path, 0.5)
        allowed = np.full(image.shape[:2], COLON_CLASSES[path.parent.name], np.uint8)
        allowed[clear(image)] |= EMPTY * (path.parent.name != "ADI")
        yield Example("colon", path.stem, image, allowed, held_out=number % 5 == 0)
    for row in list_breakhis(data).itertuples():
        image = read(data / "breakhis" / row.file, BREAKHIS_SIZES[row.magnification])
        example = create_breast_example("breakhis", str(row.patient), image, row.label)
        yield example._replace(held_out=row.held_out)
    for row in pd.read_csv(data / "ucsb/index.csv").itertuples():
        yield create_breast_example(
            "ucsb", row.path, read(data / "ucsb" / row.path, UCSB_SIZE), row.label
        )
    rng = np.random.default_rng(0)
    for number in range(60):
        image = synthesize_fat(rng)
        yield Example("synthetic_fat", str(number), image, np.full(image.shape[:2], FAT, np.uint8))
    greys = [getattr(skimage.data, n)() for n in ("brick", "grass", "gravel", "coins", "page")]
    photographs = [*load_sample_images().images, *(np.dstack([grey] * 3) for grey in greys)]
    for number, image in enumerate(photographs * 8):
        shrunk = resample(image, rng.uniform(0.25, 1))
        yield create_non_section("photographs", str(number), shrunk, "other")
    for number in range(60):
        yield create_non_section(
            "photographs", f"synthetic {number}", synthesize_clutter(rng), "other"
        )


def list_breakhis(data: Path) -> pd.DataFrame:
    """List its images. Neither the network nor the head learns from every third patient."""
    images = pd.read_csv(data / "breakhis/index.csv")
    return images.assign(held_out=images.groupby("label")["patient"].rank("dense") % 3 == 0)


def read(path: Path, pixel_size: float) -> np.ndarray:
    return resample(fp.read_image(path).read(), pixel_size / PIXEL_SIZE)


def read_nucleus_example(dataset: NucleusDataset, path: Path) -> Example:
    name = dataset.name
    if name == "he_breast":
        dots = pd.read_csv(dataset.annotations["points"].find_path(path))
        image, coordinates = read(path, 0.5), dots[["y", "x"]].to_numpy() * 0.5 / PIXEL_SIZE
        return Example(
            name, path.stem, image, *derive_regions(image, coordinates, dots["type"], 13)
        )
    if name == "he_consep":
        labels, types = (
            read_labels(dataset.annotations[part].find_path(path)) for part in ("masks", "types")
        )
        numbers = np.unique(labels)[1:]
        coordinates = (
            np.array(ndimage.center_of_mass(labels > 0, labels, numbers)) * 0.3 / PIXEL_SIZE
        )
        image, kinds = read(path, 0.3), ndimage.maximum(types, labels, numbers) - 1
        # A colon's cytoplasm reaches far from its nuclei, and its spindle cells may be muscle.
        allowed, cell_types = derive_regions(image, coordinates, kinds, 32)
        allowed[allowed & STROMA > 0] |= MUSCLE | MUCUS
        return Example(name, path.stem, image, allowed, cell_types)
    if name in NOT_SECTIONS:
        specimen, size = NOT_SECTIONS[name]
        return create_non_section(specimen, path.stem, read(path, size), specimen)
    image = read(path, UNLABELLED_SIZES.get(name, 0.4))
    for pattern, allowed in NUINSSEG_CLASSES.items():
        if name == "he_nuinsseg" and re.search(pattern, path.stem):
            return Example("organs", path.stem, image, np.full_like(image[..., 0], allowed))
    source = "small_unlabelled" if name in ("he_nuinsseg", "stained_dsb") else "unlabelled"
    return Example(source, path.stem, image, np.full_like(image[..., 0], ANYTHING))


def derive_regions(
    image: np.ndarray, coordinates: np.ndarray, types: np.ndarray, reach: float
) -> tuple[np.ndarray, np.ndarray]:
    """Turn nuclei of the types 1 lymphocyte, 2 epithelial and 3 stromal into regions.

    Tissue more than ``reach`` micrometres from an epithelial nucleus is not epithelium.
    """
    shape = image.shape[:2]
    dots = np.zeros(shape, np.uint8)
    dots[*np.minimum(coordinates.round().astype(int), np.subtract(shape, 1)).T] = types
    gaps = [
        ndimage.distance_transform_edt(dots != t) * PIXEL_SIZE
        if (dots == t).any()
        else np.full(shape, 1e3)
        for t in (1, 2, 3)
    ]

    def compute_density(marks: np.ndarray, sigma: float) -> np.ndarray:
        return ndimage.gaussian_filter(marks * 1e6 / PIXEL_SIZE**2, sigma / PIXEL_SIZE)

    lymphocytes, epithelial = compute_density(dots == 1, 11), compute_density(dots == 2, 7)
    others = compute_density(dots % 2 == 1, 7)
    allowed = np.where(lymphocytes > 4200, LYMPHOCYTES, STROMA).astype(np.uint8)
    allowed[(lymphocytes > 2600) & (lymphocytes <= 4200)] |= LYMPHOCYTES
    # Large cells lie far apart, and what is between their nuclei is still epithelium.
    centres = np.argwhere(dots == 2) * PIXEL_SIZE
    spacing = np.median(KDTree(centres).query(centres, 4)[0][:, 3]) if len(centres) > 20 else 0
    size = np.clip(spacing / 15, 1, 2)
    nearest = gaps[1] < np.minimum(gaps[0], gaps[2]) + 3
    enclosed = ndimage.distance_transform_edt(gaps[1] < 18 * size) * PIXEL_SIZE > 12 * size
    allowed[nearest & (enclosed | (gaps[1] < reach * size))] |= EPITHELIUM
    crowded = compute_density(dots == 2, 7 * size) > 1500 / size**2
    allowed[crowded & (epithelial > 0.8 * others) & (gaps[1] < 9 * size)] = EPITHELIUM
    allowed[clear(image)] = EMPTY | FAT | MUCUS
    cell_types = (np.argmin(gaps, axis=0) + 1) * (np.min(gaps, axis=0) < 2.5)
    return allowed, cell_types.astype(np.uint8)


def clear(image: np.ndarray) -> np.ndarray:
    """Mark white spaces that are wider than a cell."""
    white = cv2.blur(image, (3, 3)).min(axis=2) > max(210, 0.9 * np.percentile(image, 99.5))
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, 2 * (round(18 / PIXEL_SIZE) | 1,))
    return cv2.morphologyEx(white.view(np.uint8), cv2.MORPH_OPEN, disc) > 0


def read_lung_example(path: Path) -> Example:
    image = read(path, 1.15)
    mask = read_labels(AnnotationDirectory(path.parents[1] / "masks").find_path(path)).astype(
        np.uint8
    )
    mask = cv2.resize(mask, image.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    meanings = [ANYTHING, EPITHELIUM, STROMA | LYMPHOCYTES | MUSCLE, ANYTHING & ~FAT & ~MUCUS]
    allowed = np.array(meanings, np.uint8)[mask]
    allowed[clear(image) & (mask % 3 == 0)] = EMPTY
    return Example("lung", path.stem, image, allowed)


def create_breast_example(source: str, patient: str, image: np.ndarray, label: str) -> Example:
    """Crowded small nuclei in a benign breast are lobules far more often than lymphocytes."""
    allowed = ANYTHING & ~MUSCLE & ~(LYMPHOCYTES * (label == "benign"))
    everywhere = np.full_like(image[..., 0], allowed)
    return Example(f"{source}_{label}", patient, image, everywhere, malignant=label != "benign")


def create_non_section(source: str, name: str, image: np.ndarray, specimen: str) -> Example:
    grey = image.mean(axis=2, dtype=np.float32)
    detail = cv2.blur(np.abs(grey - cv2.blur(grey, (9, 9))), (15, 15)) > 1.5
    allowed = np.where(detail, ANYTHING & ~EMPTY, ANYTHING).astype(np.uint8)
    return Example(source, name, image, allowed, specimen=specimen)
