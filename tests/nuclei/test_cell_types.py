import json
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import PIL.Image
import pytest
from sklearn.metrics import balanced_accuracy_score

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.cells.redoing import decided
from napari_fuzzy_pathology.nuclei.cell_types import CELL_TYPES, TYPE_COLUMNS
from napari_fuzzy_pathology.nuclei.embeddings import EmbeddingMap
from napari_fuzzy_pathology.nuclei.runs import find_runs
from napari_fuzzy_pathology.training.examples import encode_types

find_nuclei = partial(fp.find_nuclei, model="any-stain")

GROUPS = {
    "epithelial": 0,
    "lymphocyte": 1,
    "plasma": 1,
    "granulocyte": 1,
    "connective": 2,
    "dead": 3,
}


@pytest.fixture(scope="module")
def nuclei(tissue):
    return find_nuclei(tissue, pixel_size=0.5)


def disable_networks(monkeypatch):
    monkeypatch.setattr("onnxruntime.InferenceSession.run", None)
    monkeypatch.setattr("napari_fuzzy_pathology.cells.features.stain_table", None)


def recolour_as_immunostain(example, rng):
    """Replace eosin by nothing, and make a third of the nuclei brown."""
    haematoxylin = -np.log10(example.image[..., 0].clip(1) / 255)
    is_positive = np.append(False, rng.random(example.labels.max()) < 1 / 3)[example.labels]
    vectors = np.where(is_positive[..., None], [0.5, 0.9, 1.2], [0.62, 0.55, 0.27])
    return np.rint(243 * 10 ** -(haematoxylin[..., None] * vectors)).astype(np.uint8)


@pytest.mark.parametrize(
    ("model", "is_recoloured", "min_accuracy"),
    [("any-stain", False, 0.74), ("any-stain", True, 0.55), ("fast", False, 0.65)],
)
def test_types_agree_with_consep(real_examples, model, is_recoloured, min_accuracy):
    rng, expected, actual = np.random.default_rng(0), [], []
    groups = [
        encode_types(n) for n in (["neoplastic", "epithelial"], [*GROUPS][1:4], ["connective"])
    ]
    for example in real_examples("he_consep", "test"):
        image = recolour_as_immunostain(example, rng) if is_recoloured else example.image
        table = find_nuclei(image, model=model).table
        bits = example.label_types[example.labels[*table[["y", "x"]].to_numpy(int).T]]
        expected += [groups.index(value) for value in bits if value in groups]
        actual += table["cell_type"][np.isin(bits, groups)].map(GROUPS).clip(upper=2).tolist()
    assert balanced_accuracy_score(expected, actual) > min_accuracy


@pytest.mark.parametrize("name", ["pap_fields", "blood_jtsc", "fluo_dsb"])
def test_smears_and_fluorescence_have_no_types(real_examples, name):
    tables = [find_nuclei(example.image).table for example in real_examples(name, "test")[:12]]
    assert not any("cell_type" in table for table in tables)


def test_section_has_types_and_synthetic_smear_has_none(nuclei, smear):
    assert set(nuclei.table["cell_type"]) <= set(CELL_TYPES)
    assert nuclei.table["cell_type_membership"].between(1 / len(CELL_TYPES), 1).all()
    assert not set(TYPE_COLUMNS) & set(find_nuclei(smear).table)


@pytest.mark.parametrize("factor", [9, 16, 40])
def test_pooling_is_the_mean_over_each_nucleus(factor):
    rng = np.random.default_rng(factor)
    embedding = rng.normal(size=(5, 8, 12)).astype(np.float32)
    labels = np.kron(rng.integers(7, size=(8, 12)), np.ones((factor, factor))).astype(np.int32)
    rows = EmbeddingMap(embedding, np.zeros((32, 48, 3), np.uint8), 4 * factor).pool(
        find_runs(labels), 6
    )
    expected = [embedding[:, labels[::factor, ::factor] == n].mean(axis=1) for n in range(1, 7)]
    np.testing.assert_allclose(rows[:, :5], expected, atol=1e-4)


def test_clicks_classify_without_a_second_pass(nuclei, tissue, monkeypatch):
    disable_networks(monkeypatch)
    larger = fp.filter_nuclei(nuclei, min_area=20)
    labels = larger.table.sort_values("area_um2")["label"].tolist()
    examples = dict.fromkeys(labels[:5], "small") | dict.fromkeys(labels[-5:], "large")
    table = fp.classify_nuclei(larger, tissue, examples=examples).table
    areas = table.groupby("class")["area_um2"].mean()
    assert areas["large"] > 1.3 * areas["small"]


def test_classifier_gives_same_classes_with_recomputed_embeddings(nuclei, tissue):
    cells = fp.classify_nuclei(nuclei, tissue, n_clusters=3)
    again = fp.classify_nuclei(
        replace(nuclei, embeddings=None), tissue, classifier=cells.classifier
    )
    assert (again.table["class"] == cells.table["class"]).mean() > 0.98


def test_classifier_keeps_its_network(nuclei, tissue):
    cells = fp.classify_nuclei(nuclei, tissue, n_clusters=2)
    fast = find_nuclei(tissue, pixel_size=0.5, model="fast")
    table = fp.classify_nuclei(fast, tissue, classifier=cells.classifier).table
    counterparts = nuclei.labels[*table[["y", "x"]].to_numpy(int).T]
    expected = cells.table["class"].to_numpy()[counterparts - 1]
    assert (table["class"] == expected)[counterparts > 0].mean() > 0.9
    with pytest.raises(fp.InputError, match="needs the nucleus network 0123"):
        fp.classify_nuclei(fast, tissue, classifier=replace(cells.classifier, network="0123"))


def test_types_survive_corrections(nuclei, tissue):
    row = int(nuclei.table["area_um2"].argmax())
    split = decided(nuclei, fp.Image.of(tissue, 0.5), row, "split").table
    assert (len(split), split["cell_type"].isin(CELL_TYPES).all()) == (len(nuclei.table) + 1, True)
    remeasured = fp.remeasure(nuclei, nuclei.labels * (nuclei.labels > 1), tissue).table
    assert (remeasured["cell_type"] == nuclei.table["cell_type"][1:].to_numpy()).mean() > 0.99


def test_types_survive_fine_tuning(nuclei, tissue):
    model = fp.fine_tune_nuclei([tissue], [nuclei.labels], model="any-stain", steps=20)
    table = find_nuclei(tissue, model=model).table
    counterparts = nuclei.labels[*table[["y", "x"]].to_numpy(int).T]
    expected = nuclei.table["cell_type"].to_numpy()[counterparts - 1]
    assert (table["cell_type"] == expected)[counterparts > 0].mean() > 0.85


def test_slide_has_types_and_embeddings(nuclei, tissue, tmp_path, write_slide, monkeypatch):
    image = np.full((4200, 4200, 3), 245, np.uint8)
    image[700:1212, 700:1212] = tissue
    slide = fp.read_image(write_slide(tmp_path / "slide.tif", image))
    found = find_nuclei(slide)
    fractions = [n.table["cell_type"].value_counts(normalize=True) for n in (found, nuclei)]
    assert fractions[0].sub(fractions[1], fill_value=0).abs().max() < 0.08
    disable_networks(monkeypatch)
    assert fp.classify_nuclei(found, slide, n_clusters=2).table["class"].nunique() == 2


def test_types_reach_a_cohorts_outputs(nuclei, tissue, smear, tmp_path):
    (tmp_path / "images").mkdir()
    for name, image in (("section", tissue), ("smear", smear)):
        PIL.Image.fromarray(image).save(tmp_path / f"images/{name}.png")
    fp.run_cohort(
        fp.SegmentJob(pixel_size=0.5, model="any-stain"),
        [tmp_path / "images"],
        out := tmp_path / "results",
    )
    expected = nuclei.table["cell_type"].tolist()
    percentages = pd.read_csv(out / "summary.csv")["percent_epithelial_cells"].tolist()
    percentage = 100 * expected.count("epithelial") / len(expected)
    assert percentages == pytest.approx([percentage, np.nan], abs=1e-3, nan_ok=True)
    assert pd.read_parquet(out / "all-nuclei.parquet")["cell_type"].dropna().tolist() == expected
    assert fp.open_results(out / "section.png").nuclei.table["cell_type"].tolist() == expected
    features = json.loads((out / "section.png/nuclei.geojson").read_text())["features"]
    assert [feature["properties"]["classification"]["name"] for feature in features] == expected


def test_classifier_of_an_immunostain_abstains_on_h_and_e(nuclei, tissue, real_examples):
    classifier = fp.classify_nuclei(nuclei, tissue).classifier
    image = real_examples("he_consep", "test")[0].image[:400, :400]
    table = fp.classify_nuclei(find_nuclei(image), image, classifier=classifier).table
    assert set(table["class"]) == {"unknown"}
