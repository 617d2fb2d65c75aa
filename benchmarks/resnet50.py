"""How well heads on ResNet50 score on BreakHis, and what its fast paths cost."""

from functools import cache
from pathlib import Path

import cv2
import numpy as np
from common import parser_for, read
from skimage import color
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.models.backbones.layout import COLUMNS, compute_cosines
from napari_fuzzy_pathology.tissue.grid import TileScale
from napari_fuzzy_pathology.tissue.training.image_features import FeatureStore
from napari_fuzzy_pathology.tissue.training.metrics import metrics
from napari_fuzzy_pathology.tissue.training.study import Study

SEEDS = range(20, 25)


def restained(image: np.ndarray, haematoxylin: float, eosin: float) -> np.ndarray:
    density = -np.log((image + np.float32(1)) / 256)
    change = color.hed_from_rgb @ np.diag([haematoxylin, eosin, 1]) @ color.rgb_from_hed
    return np.clip(256 * np.exp(-density @ change) - 1, 0, 255).astype(np.uint8)


def whitened(image: np.ndarray) -> np.ndarray:
    return np.clip(image * 245.0 / np.percentile(image, 98, axis=(0, 1)), 0, 255).astype(np.uint8)


def scaled(image: np.ndarray, factor: float) -> np.ndarray:
    return cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)


SHIFTS = {
    "half the scale": lambda image: scaled(image, 0.5),
    "1.5 times the scale": lambda image: scaled(image[:300, :450], 1.5),
    "blurred, 0.7 times the scale": lambda image: cv2.GaussianBlur(scaled(image, 0.7), (0, 0), 1),
    "more haematoxylin, less eosin, 0.7 times": lambda image: restained(
        scaled(image, 0.7), 1.3, 0.8
    ),
    "white-balanced, 0.7 times": lambda image: whitened(scaled(image, 0.7)),
    "white-balanced, more eosin, 0.5 times": lambda i: restained(
        whitened(scaled(i, 0.5)), 0.9, 1.5
    ),
}
HARD_ON_8_BITS = {
    "as they are": lambda image: image,
    "blurred": lambda image: cv2.GaussianBlur(image, (0, 0), 2),
    "faded": lambda image: 240 - 0.4 * (240 - image),
    "garish": lambda image: 2 * image - image.mean(),
}


@cache
def breakhis(data: Path) -> Study:
    return Study.of(data / "breakhis/index.csv", FeatureStore(TileScale(224), 0.5))


def cross_validated(data: Path) -> None:
    runs = [metrics(breakhis(data).cross_validate(rng=seed)) for seed in SEEDS]
    for name in ("image_auc", "image_accuracy", "patient_auc", "tiles_answered"):
        values = [run[name] for run in runs]
        print(
            f"BreakHis, patients kept apart, {name}: {np.mean(values):.3f} ± {np.std(values):.3f}"
        )


def shifted(data: Path) -> None:
    study = breakhis(data)
    labels = study.images["label"]
    truth, heads = (labels == "malignant").to_numpy(), {}
    splitter = StratifiedGroupKFold(5, shuffle=True, random_state=SEEDS[0])
    for seen, unseen in splitter.split(labels, labels, study.patients):
        heads |= dict.fromkeys(unseen, study.fit(seen, "default", 8, SEEDS[0]))
    for name, shift in SHIFTS.items():
        scores, answered, right = {}, [], []
        for row, path in enumerate(study.images["path"]):
            tiles = fp.embed_tiles(shift(read(path)), backbone="resnet50")
            if tiles.tissue.any():
                malignant = fp.heatmap(tiles, heads[row], abstain=False).membership[1][tiles.tissue]
                familiar = ~heads[row].unfamiliar(tiles.features)
                scores[row] = malignant.mean()
                answered.extend(familiar)
                right.extend((malignant[familiar] > 0.5) == truth[row])
        auc = roc_auc_score(truth[list(scores)], list(scores.values()))
        print(
            f"Unseen patients, {name}: AUC {auc:.3f}, "
            f"answers {np.mean(answered):.0%}, of which right {np.mean(right):.0%}"
        )


def fidelity(data: Path) -> None:
    """Compare 8 bits with exact arithmetic on images that calibration did not see."""
    folders = [*sorted(data.glob("nuclei/*/images")), *sorted(data.glob("breakhis/*/"))]
    paths = [path for folder in folders for path in sorted(folder.iterdir())[1::2][::5]]
    paths += [*sorted(data.glob("tumour_regions/images/*")), data / "slides/CMU-1-Small-Region.svs"]
    for name, change in HARD_ON_8_BITS.items():
        likeness, moves = [], []
        for path in paths:
            image = np.clip(change(read(path).astype(np.float32)), 0, 255).astype(np.uint8)
            both = [
                fp.embed_tiles(image, backbone=fp.Backbone("resnet50", exact=e))
                for e in (False, True)
            ]
            likeness.extend(
                compute_cosines(*(t.features[:, COLUMNS["layer4"]].astype(float) for t in both))
            )
            fast, exact = (
                fp.heatmap(t, "breakhis", abstain=False).membership[1][t.tissue] for t in both
            )
            moves.extend(np.abs(fast - exact))
        print(
            f"Default against exact, {len(moves)} tiles, {name}: least cosine {min(likeness):.4f}, "
            f"memberships within 0.05: {np.mean(np.less(moves, 0.05)):.1%}"
        )


def overlap(data: Path) -> None:
    """Compare tiles pooled from shared maps with the same tiles run alone."""
    for path in (data / "tumour_regions/images/1015.jpg", data / "slides/CMU-1-Small-Region.svs"):
        image = read(path)
        alone, shared = (fp.embed_tiles(image, stride=s, backbone="resnet50") for s in (224, 56))
        painted = np.zeros(image.shape[:2], np.uint8)
        painted[*alone.grid.centers(alone.places).astype(int).T] = (
            fp.heatmap(alone, n_clusters=2).membership.argmax(axis=0)[alone.tissue] + 1
        )
        for name, head in (
            ("breakhis", "breakhis"),
            ("painted", fp.train_on_painting(alone, painted)),
        ):
            one = fp.heatmap(alone, head, abstain=False).membership[1][alone.tissue]
            other = fp.heatmap(shared, head, abstain=False).membership[1, ::4, ::4][alone.tissue]
            correlation, gap = np.corrcoef(one, other)[0, 1], np.abs(one - other).mean()
            agreement = f"correlation {correlation:.3f}, mean gap {gap:.3f}"
            print(f"Shared maps against tile by tile, {path.name}, {name} head: {agreement}")


def main() -> None:
    sections = {f.__name__: f for f in (cross_validated, shifted, fidelity, overlap)}
    options = parser_for(__doc__, list(sections)).parse_args()
    for name in options.only:
        sections[name](options.data)


if __name__ == "__main__":
    main()
