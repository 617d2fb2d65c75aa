"""Score `find_nuclei`, with no hint, on the patients and organs that training never saw."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pandas as pd
from common import load_datasets, parser_for, render_immunostain
from scipy.spatial import KDTree
from sklearn.metrics import roc_auc_score

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.models.registry import list_models
from napari_fuzzy_pathology.nuclei.cell_types import compute_class_memberships
from napari_fuzzy_pathology.nuclei.scores import dice, matches
from napari_fuzzy_pathology.threads import stream_on_cores
from napari_fuzzy_pathology.training.augmentation.camera import compress_jpeg
from napari_fuzzy_pathology.training.datasets import (
    NucleusDataset,
    read_nuclear_stain,
    select_split,
)
from napari_fuzzy_pathology.training.examples import UNKNOWN, Example, encode_types

# Their masks show one cell and do not number nuclei, so they are scored by Dice alone.
SINGLE_CELL_SETS = ("blood_cellavision", "blood_jtsc", "pap_herlev")
DICE_SETS = (*SINGLE_CELL_SETS, "pap_fields", "he_tnbc", "he_monuseg")
LARGE_SETS = ("pannuke", "lizard")
IMMUNE = ("lymphocyte", "plasma", "granulocyte")
THREE_TYPES = {
    "epithelial": ("neoplastic", "epithelial"),
    "immune": IMMUNE,
    "connective": ("connective",),
}
FIVE_TYPES = {name: (name,) for name in (*IMMUNE, "connective")} | {
    "epithelial": THREE_TYPES["epithelial"]
}
PANNUKE_TYPES = {name: (name,) for name in ("neoplastic", "epithelial", "connective", "dead")} | {
    "immune": IMMUNE
}
MAX_POINT_DISTANCE = 0.7  # In diameters, from a point to the centre of its nucleus.
COPIES = {
    "flip": lambda image: image[:, ::-1],
    "shift": lambda image: image[3:, 5:],
    "JPEG 75": lambda image: compress_jpeg(image, 75),
    "2×": lambda image: cv2.resize(image, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC),
    "12 bits": lambda image: image.astype(np.uint16) * 16,
}

Split = dict[NucleusDataset, list[Path]]


class Evaluation(NamedTuple):
    """A row for each image, and one for each detected nucleus and each true one."""

    images: pd.DataFrame
    detected: pd.DataFrame
    true_types: np.ndarray


def evaluate_examples(examples: list[Example], model: fp.NucleusModel | str) -> Evaluation:
    def evaluate_example(example: Example) -> tuple[dict, pd.DataFrame, np.ndarray]:
        nuclei, truth = fp.find_nuclei(example.image, model=model), example.labels.clip(0)
        table, known = nuclei.table, example.labels != UNKNOWN
        row = {
            "true": np.count_nonzero(example.diameters),
            "found": len(table),
            "Dice": dice(nuclei.labels[known], truth[known]),
            "typed": "cell_type" in table if len(table) else np.nan,
        }
        pixels = pd.DataFrame({"label": nuclei.labels[truth > 0], "truth": truth[truth > 0]})
        partners = pixels.value_counts().reset_index().drop_duplicates("label").set_index("label")
        detected = pd.DataFrame(
            {
                "membership": table["mean_membership"],
                "IoU": table["label"].map(matches(nuclei.labels, truth)).fillna(0),
                "true_type": example.label_types[
                    table["label"].map(partners["truth"]).fillna(0).astype(int)
                ],
                "type": table.get("cell_type", "none"),
                "class": predict_classes(nuclei),
            }
        )
        return row, detected, example.label_types[example.diameters > 0]

    rows, tables, types = zip(*stream_on_cores(evaluate_example, examples, 4), strict=True)
    return Evaluation(
        pd.DataFrame(rows), pd.concat(tables, ignore_index=True), np.concatenate(types)
    )


def predict_classes(nuclei: fp.Nuclei) -> np.ndarray | str:
    """Return the cell types with neoplastic and normal epithelium apart, as PanNuke has them."""
    if "cell_type" not in nuclei.table:
        return "none"
    head = nuclei.model.network.calibration.type_head
    neoplastic, normal = compute_class_memberships(nuclei.embeddings.lookup(nuclei.table), head).T[
        :2
    ]
    types = nuclei.table["cell_type"]
    return np.where((types == "epithelial") & (neoplastic > normal), "neoplastic", types)


def score_detection(evaluation: Evaluation) -> dict[str, float]:
    """Pool a dataset. The calibration error is the mean gap to the precision, in ten bins."""
    images, nuclei, _ = evaluation
    correct, total = nuclei["IoU"] > 0, images["true"].sum() + len(nuclei)
    gaps = (nuclei["membership"] - correct).groupby((nuclei["membership"] * 10).astype(int)).sum()
    return {
        "images": len(images),
        "nuclei": images["true"].sum(),
        "F1": 2 * correct.sum() / total,
        "PQ": 2 * nuclei["IoU"].sum() / total,
        "count error": (abs(images["found"] - images["true"]) / images["true"]).median(),
        "AUC": roc_auc_score(correct, nuclei["membership"]) if correct.nunique() > 1 else np.nan,
        "calibration error": gaps.abs().sum() / len(nuclei),
        "Dice": images["Dice"].mean(),
        "typed images": images["typed"].mean(),
    }


def score_types(true_bits: np.ndarray, predicted: pd.Series, groups: dict) -> float:
    """Return the balanced accuracy over the nuclei whose partial label lies within one group."""
    expected, actual = np.full((2, len(predicted)), "", object)
    for group, names in groups.items():
        expected[(np.asarray(true_bits, int) & ~encode_types(names)) == 0] = group
        actual[predicted.isin(names)] = group
    recalls = pd.Series(actual == expected)[expected != ""].groupby(expected[expected != ""]).mean()
    return recalls.mean()


def score_matched_types(evaluation: Evaluation, groups: dict) -> float:
    matched = evaluation.detected.query("IoU > 0")
    return score_types(matched["true_type"], matched["type"], groups)


def score_multiclass_pq(evaluation: Evaluation) -> float:
    """Return the mean over PanNuke's five classes of the pooled panoptic quality."""
    nuclei, qualities = evaluation.detected, []
    for names in PANNUKE_TYPES.values():
        selected, bits = nuclei[nuclei["class"].isin(names)], encode_types(names)
        total = len(selected) + np.count_nonzero(evaluation.true_types == bits)
        qualities.append(2 * selected["IoU"][selected["true_type"] == bits].sum() / total)
    return float(np.mean(qualities))


def score_point_types(dataset: NucleusDataset, paths: list[Path], model: str) -> float:
    true_bits, predicted = [], []
    for path in paths:
        nuclei, points = (
            fp.find_nuclei(read_nuclear_stain(path), model=model),
            dataset.read_table("points", path),
        )
        distances, nearest = KDTree(nuclei.table[["y", "x"]]).query(points[["y", "x"]])
        is_found = distances < MAX_POINT_DISTANCE * nuclei.model.diameter
        true_bits += [*dataset.encode_type_codes(points["type"][is_found])]
        predicted += [
            *nuclei.table.assign(type=nuclei.table.get("cell_type"))["type"][nearest[is_found]]
        ]
    return score_types(np.array(true_bits), pd.Series(predicted), THREE_TYPES)


def iterate_masked_sets(split: Split) -> Iterator[tuple[str, list[Example]]]:
    for dataset, paths in split.items():
        if paths and "masks" in dataset.annotations:
            yield dataset.name, [*map(dataset.read_example, paths)]


def report_accuracy(split: Split, model: str) -> dict[str, float]:
    """Print the table of datasets, and return the headline figures."""
    sets = dict(iterate_masked_sets(split))
    evaluations = {name: evaluate_examples(examples, model) for name, examples in sets.items()}
    table = pd.DataFrame({name: score_detection(each) for name, each in evaluations.items()}).T
    table.loc[table.index.isin(SINGLE_CELL_SETS), "F1":"calibration error"] = np.nan
    table.loc[~table.index.isin(DICE_SETS), "Dice"] = np.nan
    table = table.sort_values("F1", key=pd.isna, kind="stable")
    is_large = table.index.isin(LARGE_SETS)
    mean = table.loc[~is_large, "F1":"Dice"].mean().rename("mean")
    print_table(pd.concat([table[~is_large], mean.to_frame().T, table[is_large]]))

    figures = {"Mean F1": mean["F1"], "Mean count error": mean["count error"]}
    if "pannuke" in sets:
        figures |= {f"PanNuke {name}": table.loc["pannuke", name] for name in ("F1", "PQ")}
    for dataset in (dataset for dataset in split if dataset.name == "blood_fields"):
        boxes = pd.concat(dataset.read_table("boxes", path) for path in split[dataset])
        found = sum(count_nuclei(read_nuclear_stain(path), model) for path in split[dataset])
        figures["Nuclei per white cell"] = found / (boxes["type"] == "WBC").sum()
    if not table["typed images"].any():
        return figures
    if "pannuke" in sets:
        figures["PanNuke multi-class PQ"] = score_multiclass_pq(evaluations["pannuke"])
    if "lizard" in sets:
        figures["Five types, Lizard"] = score_matched_types(evaluations["lizard"], FIVE_TYPES)
    figures["Three types, CoNSeP"] = score_matched_types(evaluations["he_consep"], THREE_TYPES)
    rng = np.random.default_rng(0)
    recoloured = [
        Example(render_immunostain(e.image, e.labels, 0.3, rng)[0], e.labels, e.stain, e.types)
        for e in sets["he_consep"]
    ]
    evaluation = evaluate_examples(recoloured, model)
    figures["Three types, CoNSeP as an immunostain"] = score_matched_types(evaluation, THREE_TYPES)
    for dataset, paths in split.items():
        if dataset.name == "he_breast":
            figures["Three types, BRCA-M2C"] = score_point_types(dataset, paths, model)
    return figures


def report_stability(split: Split, model: str) -> dict[str, float]:
    """Print how far copies change the counts: of each set, and of images with 20 or more nuclei."""
    small_split = {
        dataset: paths for dataset, paths in split.items() if dataset.name not in LARGE_SETS
    }

    def count_copies(example: Example) -> dict[str, int]:
        copies = {"original": example.image} | {
            name: copy(example.image) for name, copy in COPIES.items()
        }
        return {name: count_nuclei(image, model) for name, image in copies.items()}

    counts = pd.DataFrame(
        row | {"set": name}
        for name, examples in iterate_masked_sets(small_split)
        if name not in SINGLE_CELL_SETS
        for row in stream_on_cores(count_copies, examples, 4)
    ).set_index("set")
    totals, crowded = counts.groupby("set").sum(), counts[counts["original"] >= 20]
    sets, images = ((c[[*COPIES]].div(c["original"], axis=0) - 1).abs() for c in (totals, crowded))
    rows = {
        "median image": images.median(),
        "worst image": images.max(),
        "images within 5%": (images <= 0.05).mean(),
        "worst dataset total": sets.max(),
    }
    print_table(pd.DataFrame(rows).T)
    return {f"Within 5% after: {name}": rows["images within 5%"][name] for name in [*COPIES][:3]}


def report_fine_tuning(split: Split, model: str) -> dict[str, float]:
    """Learn from the immunostained fields of the first slide, and score those of the others."""
    (epcam,) = (dataset for dataset in split if dataset.name == "ihc_epcam")
    slides = {path: path.name.split("_")[0] for path in epcam.keys}
    first = min(slides.values())
    training = [epcam.read_example(path) for path in slides if slides[path] == first]
    test = [epcam.read_example(path) for path in slides if slides[path] != first]
    start = time.perf_counter()
    tuned = fp.fine_tune_nuclei(
        [e.image for e in training], [e.labels for e in training], model=model
    )
    print(f"Fine-tuned on {len(training)} fields in {time.perf_counter() - start:.0f} s.")
    models = {"shipped": model, "fine-tuned": tuned}
    print_table(
        pd.DataFrame({n: score_detection(evaluate_examples(test, m)) for n, m in models.items()}).T
    )
    return {}


def count_nuclei(image: np.ndarray, model: str) -> int:
    return len(fp.find_nuclei(image, model=model).table)


def print_table(table: pd.DataFrame) -> None:
    formatters = dict.fromkeys(("images", "nuclei"), "{:,.0f}".format)
    text = table.to_string(formatters=formatters, float_format="{:.3f}".format, na_rep="")
    print(text, end="\n\n", flush=True)


def main() -> None:
    """Print each model's tables, and then the headline figures."""
    sections = {
        "accuracy": report_accuracy,
        "stability": report_stability,
        "fine-tuning": report_fine_tuning,
    }
    parser = parser_for(__doc__, list(sections))
    parser.add_argument(
        "--large-data", type=Path, help="holds pannuke and lizard, if they are to be scored"
    )
    parser.add_argument("--split", choices=["test", "tuning", "training"], default="test")
    parser.add_argument("--models", nargs="+", default=list_models("nuclei"))
    options = parser.parse_args()
    split = select_split(
        load_datasets(*filter(None, [options.data, options.large_data])), options.split
    )
    figures: dict[str, dict[str, float]] = {}
    for model in options.models:
        print(f"model={model!r}\n")
        figures[model] = {}
        for name in options.only:
            figures[model] |= sections[name](split, model)
    print_table(pd.DataFrame(figures))


if __name__ == "__main__":
    main()
