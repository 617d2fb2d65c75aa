"""How right marker scores and clicked classes are, and how long each step takes."""

import tempfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
from common import load_datasets, parser_for, read, render_immunostain, repeated, seconds
from scipy import ndimage
from scipy.spatial import KDTree
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import balanced_accuracy_score

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.nuclei.cell_types import TYPE_COLUMNS
from napari_fuzzy_pathology.pipeline.summary import pool_nuclei
from napari_fuzzy_pathology.training.datasets import read_labels, select_split

EXAMPLES, DRAWS = 10, 5
NEAREST = 8  # In pixels, from a dot to the centre of its nucleus.


def list_test_fields(data: Path, model: str) -> list[Path]:
    """Return the breast fields of patients whose types the model's features were not trained on."""
    datasets = load_datasets(data)
    (breast,) = (dataset for dataset in datasets if dataset.name == "he_breast")
    if model != "default":
        return select_split(datasets, "test")[breast]
    # The histology network held out these patients.
    splits = [d.assign_splits() for d in datasets if "masks" in d.annotations]
    held_out = {group for groups in splits for group in groups if groups[group] != "training"}
    groups = {path: breast.get_group(path) for path in breast.keys}
    return [p for p, g in groups.items() if g in held_out or zlib.crc32(g.encode()) % 6 == 0]


def typed_nuclei(path: Path, model: str) -> tuple[np.ndarray, fp.Nuclei, pd.Series]:
    """Return a field, its nuclei, and by label the types of those that have a dot."""
    image, dots = read(path), pd.read_csv(path.parents[1] / f"points/{path.stem}.csv")
    nuclei = fp.find_nuclei(image, pixel_size=0.5, model=model)
    gaps, nearest = KDTree(dots[["y", "x"]]).query(nuclei.table[["y", "x"]])
    types = pd.Series(dots["type"].to_numpy()[nearest], nuclei.table["label"]).astype(str)
    types = types[gaps < NEAREST]
    return image, nuclei, types[types.map(types.value_counts()) >= EXAMPLES + 5]


def classes(data: Path) -> None:
    for model in ("default", "any-stain"):
        score_clicks(data, model)


def score_clicks(data: Path, model: str) -> None:
    rng, scores = np.random.default_rng(0), []
    for path in list_test_fields(data, model):
        image, nuclei, types = typed_nuclei(path, model)
        table = nuclei.table.set_index("label").drop(
            columns=["y", "x", *TYPE_COLUMNS], errors="ignore"
        )
        for _ in range(DRAWS * (types.nunique() > 1)):
            shown = types.groupby(types).sample(EXAMPLES, random_state=rng)
            rest = types.drop(shown.index)
            ours = fp.classify_nuclei(nuclei, image, examples=shown.to_dict()).table
            forest = RandomForestClassifier(random_state=0).fit(table.loc[shown.index], shown)
            calls = (
                ours.set_index("label")["class"][rest.index],
                forest.predict(table.loc[rest.index]),
            )
            scores.append([balanced_accuracy_score(rest, each) for each in calls])
    print(
        f"{model}: {EXAMPLES} examples a class, {len(scores) // DRAWS} fields of unseen patients:",
        "balanced accuracy {:.3f}; a random forest on the table {:.3f}".format(*np.mean(scores, 0)),
    )


def markers(data: Path) -> None:
    for path in sorted(data.glob("instances/ihc_deepliif/images/*")):
        labels, types = (
            read_labels(path.parents[1] / f / f"{path.stem}.png") for f in ("masks", "types")
        )
        marked = ndimage.maximum(types, labels, np.unique(labels)[1:])
        cells = fp.score_marker(fp.find_nuclei(image := read(path)), image)
        print(
            f"Ki-67, {path.stem}: {cells.percent_positive} of {len(cells.table)} nuclei, "
            f"for {np.mean(marked == 1):.0%} of {len(marked)} marked"
        )
    rng, errors = np.random.default_rng(0), []
    sets = select_split(load_datasets(data), "test")
    names = "he_monuseg", "he_tnbc", "he_kumar", "he_consep"
    for path in (p for each, paths in sets.items() if each.name in names for p in paths):
        labels = read_labels(path.parents[1] / f"masks/{path.stem}.png")
        image, truth = render_immunostain(read(path), labels, rng.uniform(0.03, 0.7), rng)
        score = fp.score_marker(fp.find_nuclei(image), image).percent_positive
        errors.append((score - truth, abs(score - truth), score.low <= truth <= score.high))
    print(
        f"Recoloured H&E, {len(errors)} fields:",
        "bias {:+.1f}, mean error {:.1f} points; the range holds the truth in {:.0%}".format(
            *np.mean(errors, axis=0)
        ),
    )


def time_steps(image: fp.Image, nuclei: fp.Nuclei, folder: Path) -> dict[str, float]:
    examples, made = {label: "abc"[label % 3] for label in range(1, 31)}, {}
    side = image.shape[0]
    strips = {
        n: [(0, n), (side, n), (side, n + side / 8), (0, n + side / 8)]
        for n in range(0, side, side // 8)
    }
    steps = {
        "stains and rings": lambda: fp.measure_stains(nuclei, image),
        "score": lambda: fp.score_marker(nuclei, image),
        "regrade": lambda: fp.regrade(made["score"], [0.1, 0.2, 0.3]),
        "hotspot": lambda: made["score"].hotspot,
        "first classes": lambda: fp.classify_nuclei(made["score"], image, examples=examples),
        "next click": lambda: fp.classify_nuclei(
            made["score"], image, examples=examples | {40: "a"}
        ),
        "eight regions": lambda: fp.measure_regions(strips, made["next click"]),
        "write table": lambda: fp.write_nuclei_csv(folder / "a/nuclei.csv", made["next click"]),
        "pool": lambda: pool_nuclei(folder, {"a": folder / "a"}, len(nuclei.table)),
    }
    return {
        n: seconds(lambda n=n, work=work: made.update({n: work()})) for n, work in steps.items()
    }


def times(data: Path, counts: tuple[int, ...] = (1_000, 1_000, 100_000, 1_000_000)) -> None:
    """Time each step. The first round only loads and compiles."""
    for count in counts:
        image, nuclei = repeated(data, count)
        with tempfile.TemporaryDirectory() as folder:
            spent = time_steps(image, nuclei, Path(folder))
        steps = ", ".join(f"{name} {each:.3f} s" for name, each in spent.items())
        print(f"{len(nuclei.table):,} nuclei: {steps}", flush=True)


def main() -> None:
    sections = {f.__name__: f for f in (markers, classes, times)}
    options = parser_for(__doc__, list(sections)).parse_args()
    for name in options.only:
        sections[name](options.data)


if __name__ == "__main__":
    main()
