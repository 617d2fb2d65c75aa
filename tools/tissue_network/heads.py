"""Fit the shipped heads, once train.py's network has been copied into the package."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from breast_head import fit_breast_head
from examples import PIXEL_SIZE, Example, encode_tissue, read_examples
from scipy.optimize import minimize_scalar

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.clustering.triplet import fit_anchored
from napari_fuzzy_pathology.image.tissue import tile_shares
from napari_fuzzy_pathology.models.backbones.layout import HISTOLOGY, RESNET50
from napari_fuzzy_pathology.tissue.embedding import usual_scale
from napari_fuzzy_pathology.tissue.fitting import balanced_weights, class_centers, fit_head
from napari_fuzzy_pathology.tissue.head import SHIPPED_HEADS
from napari_fuzzy_pathology.tissue.scaling import Scaling, unit_length
from napari_fuzzy_pathology.tissue.specimen import SECTIONS

CLASSES = "epithelium", "stroma", "lymphocytes", "fat", "mucus"
# The network takes thick collagen for muscle too often for muscle to be a class of its own.
LABELS = [[encode_tissue(name)] for name in CLASSES]
LABELS[1] += [encode_tissue("muscle")]
SOURCES = "he_breast", "he_consep", "lung", "colon", "organs", "synthetic_fat"
CONTEXT = 6.0
EPITHELIUM_WEIGHT = 1.5  # In an unfamiliar stain, the network errs towards stroma.


def collect_tiles(examples: list[Example], min_fraction: float, **tiling) -> tuple[np.ndarray, ...]:
    """Return the features, class and example of each tile that is mostly of one known class."""
    found = []
    for number, each in enumerate(examples):
        tiles = fp.embed_tiles(each.image, pixel_size=PIXEL_SIZE, **tiling)
        grid, shape = tiles.grid, each.allowed.shape
        starts = [grid.stride[axis] * np.arange(grid.shape[axis]) for axis in (0, 1)]
        marks = (np.isin(each.allowed, labels) for labels in LABELS)
        fractions = np.stack(
            [tile_shares(m, shape, *starts, grid.tile)[tiles.tissue] for m in marks]
        )
        retained = fractions.max(axis=0) > min_fraction
        found.append(
            (
                tiles.features[retained],
                fractions.argmax(axis=0)[retained],
                [number] * retained.sum(),
            )
        )
    return tuple(map(np.concatenate, zip(*found, strict=True)))


def fit_tissue_head(examples: list[Example]) -> fp.Head:
    features, classes, owners = collect_tiles([e for e in examples if not e.held_out], 0.9)
    scaling, sample_weights = Scaling.none(features, ("tissue",)), balanced_weights(classes, owners)
    rows, rng = scaling.rows(features), np.random.default_rng(0)
    weight, bias = fit_anchored(
        rows, classes, sample_weights, dimensions=8, steps=150, batch=128, rate=0.1, rng=rng
    )
    centers, m = class_centers(unit_length(rows @ weight.T + bias), classes, sample_weights)
    scaling.gain[CLASSES.index("epithelium")] *= EPITHELIUM_WEIGHT
    head = fp.Head(
        CLASSES,
        usual_scale(HISTOLOGY),
        scaling,
        weight,
        bias,
        centers,
        m,
        None,
        {"recipe": "shipped"},
        HISTOLOGY.identity,
        SECTIONS,
        CONTEXT,
    )
    return calibrate_fuzziness(head, *collect_tiles([e for e in examples if e.held_out], 0.9)[:2])


def calibrate_fuzziness(head: fp.Head, features: np.ndarray, classes: np.ndarray) -> fp.Head:
    """Choose the fuzziness at which memberships are the best forecast of unseen labels."""
    embedding = head.embed(features)

    def compute_log_loss(m: float) -> float:
        memberships = replace(head, m=m).memberships(embedding)
        return -np.log(memberships[np.arange(len(classes)), classes] + 1e-3).mean()

    return replace(head, m=round(float(minimize_scalar(compute_log_loss, bounds=(1.2, 3)).x), 2))


def fit_resnet50_head(examples: list[Example]) -> fp.Head:
    """Fit the four main classes on whole tiles, for embeddings that ResNet50 made."""
    features, classes, owners = collect_tiles(examples, 0.55, backbone="resnet50", stride=64)
    main = classes < 4
    scale = usual_scale(RESNET50)
    head = fit_head(features[main, None], classes[main], owners[main], scale)
    return replace(head, classes=CLASSES[:4], specimens=("H&E",))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="train.py's folder")
    parser.add_argument("--only", nargs="+")
    options = parser.parse_args()
    examples = read_examples(options.work / "examples.zip")
    labelled = [each for each in examples if each.source in SOURCES]
    makers = {
        "tissue-histology": lambda: fit_tissue_head(labelled),
        "tissue-resnet50": lambda: fit_resnet50_head(labelled),
        "breast-histology": lambda: fit_breast_head(
            examples, options.work / "without-ucsb.safetensors"
        ),
    }
    for name in options.only or makers:
        makers[name]().save(SHIPPED_HEADS / f"{name}.safetensors")


if __name__ == "__main__":
    main()
