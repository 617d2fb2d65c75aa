"""The model card's figures: how the shipped and painted heads do on images that they never saw."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import skimage.data
from common import load_datasets, parser_for, read, seconds
from sklearn.metrics import f1_score, roc_auc_score

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.palette import UNCERTAIN_BAND
from napari_fuzzy_pathology.tissue.training.adaptation import adapted
from napari_fuzzy_pathology.training.datasets import select_split

BACH_PIXEL_SIZE = 1.12
DABS, DAB_RADIUS, DRAWS = 20, 8, 10
EVERY = 7  # Scoring every pixel gives the same three decimals, and takes longer.


@cache
def regions(data: Path) -> dict[str, tuple[fp.Tiles, np.ndarray]]:
    """Return the tiles of each region, embedded with no hint of its scale, and its tumour mask."""
    return {
        path.stem: (
            fp.embed_tiles(read(path)),
            read(data / f"tumour_regions/masks/{path.stem}.png")[..., 0] > 0,
        )
        for path in sorted(data.glob("tumour_regions/images/*"))
    }


def pixel_scores(result: fp.Heatmap, mask: np.ndarray) -> tuple[float, float, float]:
    """Return the first class's AUC, Dice and share of the image. Glass counts as membership 0."""
    mapped, truth = fp.TissueMap(result), mask.ravel()[::EVERY]
    membership = np.nan_to_num(mapped.membership_at()[0]).ravel()[::EVERY]
    called = mapped.labels.ravel()[::EVERY] == 1
    return roc_auc_score(truth, membership), f1_score(truth, called), called.mean()


def tissue(data: Path) -> None:
    scores = []
    for name, (tiles, mask) in regions(data).items():
        scores.append(pixel_scores(fp.heatmap(tiles), mask))
        print(
            "  {}: AUC {:.3f}, Dice {:.3f}, epithelium {:.0%}".format(name, *scores[-1]),
            f"for {mask.mean():.0%} of tumour, at {tiles.estimated_pixel_size} µm a pixel",
        )
    print("Tissue head, by pixel: mean AUC {:.3f}, Dice {:.3f}".format(*np.mean(scores, axis=0)))


def dabbed(mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Paint label 1 at random places in the mask and 2 outside it, with no care for its border."""
    painted = np.zeros(mask.shape, np.uint8)
    for label, area in enumerate((mask, ~mask), start=1):
        for place in rng.choice(np.flatnonzero(area), DABS):
            cv2.circle(painted, divmod(int(place), mask.shape[1])[::-1], DAB_RADIUS, label, -1)
    return painted


def repainted(tiles: fp.Tiles, painted: np.ndarray) -> fp.Heatmap:
    return fp.heatmap(tiles, fp.train_on_painting(tiles, painted))


def painting(data: Path) -> None:
    rng, dices = np.random.default_rng(0), []
    for name, (tiles, mask) in regions(data).items():
        paintings = [dabbed(mask, rng) for _ in range(DRAWS)]
        dices += [pixel_scores(repainted(tiles, each), mask)[1] for each in paintings]
        spent = seconds(lambda t=tiles, p=paintings[0]: fp.TissueMap(repainted(t, p)).labels)
        print(
            f"  {name}: Dice {np.mean(dices[-DRAWS:]):.3f} ± {np.std(dices[-DRAWS:]):.3f}; "
            f"{spent:.2f} s to train and label {mask.size / 1e6:.1f} megapixels"
        )
    print(f"{DABS} dabs a class: mean Dice {np.mean(dices):.3f}")


@cache
def bach(data: Path) -> tuple[list[fp.Tiles], np.ndarray]:
    index = pd.read_csv(data / "bach/index.csv")
    paths = (data / "bach" / path for path in index["path"])
    tiles = [fp.embed_tiles(read(path), pixel_size=BACH_PIXEL_SIZE) for path in paths]
    return tiles, index["label"].isin(["insitu", "invasive"]).to_numpy()


def malignancy(images: Iterable[fp.Tiles], head: fp.Head | str) -> np.ndarray:
    """Return each image's mean membership, or 0.5 if the head keeps quiet on most of it."""
    tiles = (fp.heatmap(each, head).membership[1][each.tissue] for each in images)
    return np.array([np.nanmean(m) if np.isfinite(m).sum() > len(m) / 2 else 0.5 for m in tiles])


def verdicts(scores: np.ndarray, malignant: np.ndarray) -> np.ndarray:
    called, cleared = scores > UNCERTAIN_BAND[1], scores < UNCERTAIN_BAND[0]
    answered = called | cleared
    shares = answered, (called == malignant)[answered], called[~malignant], cleared[malignant]
    return np.array([roc_auc_score(malignant, scores), *map(np.mean, shares)])


def report(name: str, figures: np.ndarray) -> None:
    print(
        "{}: AUC {:.3f}; answers {:.0%}, of which right {:.0%}; calls {:.0%} of benign images "
        "malignant, and {:.0%} of malignant ones benign".format(name, *figures)
    )


def breast(data: Path) -> None:
    images, malignant = bach(data)
    report(f"Breast head, {len(images)} of BACH", verdicts(malignancy(images, "breast"), malignant))
    index = pd.read_csv(data / "breakhis/index.csv")
    unseen = index[index.groupby("label")["patient"].rank("dense") % 3 == 0]
    scores = malignancy(
        (fp.embed_tiles(read(data / "breakhis" / f)) for f in unseen.file), "breast"
    )
    name = f"Breast head, {len(unseen)} images of {unseen.patient.nunique()} BreakHis patients"
    report(name, verdicts(scores, (unseen.label == "malignant").to_numpy()))


def adaptation(data: Path) -> None:
    (images, malignant), rng, figures = bach(data), np.random.default_rng(0), []
    head, before = fp.heatmap(images[0], "breast").head, malignancy(images, "breast")
    for _ in range(DRAWS):
        shown = np.concatenate(
            [rng.choice(np.flatnonzero(malignant == c), 5, False) for c in (0, 1)]
        )
        own = adapted(head, [images[n] for n in shown], np.repeat(head.classes, 5), shown)
        rest = np.delete(np.arange(len(images)), shown)
        after = malignancy((images[n] for n in rest), own)
        figures.append([verdicts(each, malignant[rest]) for each in (before[rest], after)])
    for name, means in zip(("Before", "After"), np.mean(figures, axis=0), strict=True):
        report(f"{name} adapting to five BACH images a class, on the others", means)


def abstention(data: Path) -> None:
    names = "astronaut", "chelsea", "coffee", "rocket", "hubble_deep_field", "retina", "camera"
    photographs = [getattr(skimage.data, name)() for name in names]
    sets = select_split([d for d in load_datasets(data) if "masks" in d.annotations], "test")

    def unseen(prefix: str) -> list[Path]:
        paths = [p for s, paths in sets.items() if s.name.startswith(prefix) for p in paths]
        return paths[:: max(1, len(paths) // 30)]

    kinds = {
        "photographs": [*photographs, read(data / "formats/Landscape_1.jpg")],
        "blood smears": unseen("blood_"),
        "Pap smears": unseen("pap_"),
        "fluorescence fields": unseen("fluo_"),
        "H&E fields of many organs": unseen("he_"),
    }
    tiles, mask = next(iter(regions(data).values()))
    painted = fp.train_on_painting(tiles, dabbed(mask, np.random.default_rng(0)))
    heads = {"tissue": "tissue", "breast": "breast", "breakhis": "breakhis", "painted": painted}
    for kind, images in kinds.items():
        embedded = [fp.embed_tiles(fp.read_image(i) if isinstance(i, Path) else i) for i in images]
        shares = {
            name: np.mean([np.sum(fp.heatmap(each, head).shares[:-1]) for each in embedded])
            for name, head in heads.items()
        }
        print(f"Answered of {len(images)} {kind}:", *(f"{n} {s:.1%}" for n, s in shares.items()))


def main() -> None:
    sections = {f.__name__: f for f in (tissue, painting, breast, adaptation, abstention)}
    options = parser_for(__doc__, list(sections)).parse_args()
    for name in options.only:
        sections[name](options.data)


if __name__ == "__main__":
    main()
