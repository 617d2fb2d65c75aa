import json

import cv2
import numpy as np
import pandas as pd
import pytest
import tifffile
from skimage.measure import label

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.cells.redoing import decided
from napari_fuzzy_pathology.nuclei.labels import convert_labels
from napari_fuzzy_pathology.training.datasets import read_labels


def build_grid(pitch=40):
    """Return 8 x 8 discs with radius 9 and the labels 1 to 64."""
    labels = np.zeros((320, 320), np.int32)
    for index, (row, column) in enumerate(np.ndindex(8, 8), start=1):
        cv2.circle(labels, (20 + pitch * column, 20 + pitch * row), 9, index, -1)
    return labels


def map_ids(ids, labels=None):
    """Return the grid with ``ids`` in place of the labels 1 to 64."""
    return np.insert(ids, 0, 0)[GRID if labels is None else labels]


def assert_same_objects(actual, expected):
    np.testing.assert_array_equal(label(actual), label(expected))
    pairs = np.unique(np.column_stack([actual.ravel(), expected.ravel()]), axis=0)
    assert len(pairs) == len(np.unique(actual)) == len(np.unique(expected))


GRID, INDICES = build_grid(), np.arange(64)
IMAGE = np.where(GRID > 0, 60, 230).astype(np.uint8)
EQUIVALENT_LABELS = {
    "float32": GRID.astype(np.float32),
    "float16": GRID.astype(np.float16),
    "nan background": np.where(GRID > 0, GRID, np.nan),
    "big-endian": GRID.astype(">u2"),
    "fortran order": np.asfortranarray(GRID),
    "leading axes": GRID[None, None],
    "trailing axis": GRID[..., None],
    "bool mask": GRID > 0,
    "0/1 mask": (GRID > 0).astype(np.uint8),
    "0/255 mask": (GRID > 0) * np.uint8(255),
    "float mask": (GRID > 0).astype(float),
}


@pytest.mark.parametrize("name", EQUIVALENT_LABELS)
def test_encoding_does_not_change_the_result(name):
    values, expected = EQUIVALENT_LABELS[name], fp.Nuclei.from_labels(GRID, IMAGE)
    for nuclei in (fp.Nuclei.from_labels(values, IMAGE), fp.remeasure(expected, values, IMAGE)):
        np.testing.assert_array_equal(nuclei.labels, GRID, strict=True)
        pd.testing.assert_frame_equal(nuclei.table, expected.table)
    pd.testing.assert_frame_equal(fp.measure_nuclei(values, IMAGE), expected.table)


@pytest.mark.parametrize(
    "ids",
    [
        INDICES + 2**32,
        (INDICES + 1) << 32,
        INDICES.astype(np.uint64) + (2**64 - 64),
        INDICES.astype(np.int32) + (2**31 - 64),
        INDICES % 32 + 1,
        INDICES % 32 + 2**40,
        INDICES // 2 + 1,
        INDICES % 3 + 1,
    ],
)
def test_replaced_ids_are_exported_and_stay_in_source_label(ids, tmp_path):
    values = map_ids(ids)
    nuclei = fp.Nuclei.from_labels(values, IMAGE)
    assert_same_objects(nuclei.labels, GRID)
    centers = tuple(nuclei.table[["y", "x"]].to_numpy(int).T)
    assert nuclei.table["source_label"].tolist() == values[centers].tolist()
    assert nuclei.table["label"].tolist() == nuclei.labels[centers].tolist()
    remeasured = fp.remeasure(fp.Nuclei.from_labels(GRID, IMAGE), values, IMAGE)
    pd.testing.assert_frame_equal(remeasured.table, nuclei.table)

    fp.write_nuclei_geojson(tmp_path / "a.geojson", nuclei)
    fp.write_nuclei_csv(tmp_path / "a.csv", nuclei)
    assert len(json.loads((tmp_path / "a.geojson").read_text())["features"]) == 64
    assert pd.read_csv(tmp_path / "a.csv")["source_label"].tolist() == values[centers].tolist()


def test_source_label_survives_corrections():
    ids = INDICES + 2**60
    nuclei = fp.Nuclei.from_labels(map_ids(ids), IMAGE)
    split = decided(nuclei, fp.Image.of(IMAGE), 0, "split")
    for corrected in (split, fp.remeasure(nuclei, split.labels, IMAGE)):
        assert corrected.table["source_label"].tolist() == [*ids.tolist(), 0]


@pytest.mark.parametrize("ids", [INDICES * 0 + 1, INDICES // 24 + 1])
def test_adjacent_nuclei_in_a_mask_stay_separate(ids):
    crowded = build_grid(pitch=20)
    assert_same_objects(convert_labels(map_ids(ids, crowded), crowded.shape).labels, crowded)


@pytest.mark.parametrize("nucleus_count", [1, 3, 64])
def test_lobed_and_cut_nuclei_stay_whole(nucleus_count):
    labels = GRID * (nucleus_count >= GRID).astype(np.int32)
    labels[18:22] = labels[:, 19:21] = 0
    labels[20, 35] = 1
    if nucleus_count == 64:
        labels[125:155, 135:147] = 65  # Covers the middle of a nucleus.
    converted = convert_labels(labels, labels.shape)
    np.testing.assert_array_equal(converted.labels, labels)
    assert converted.source_ids is None


def test_lobes_stay_whole_where_ids_are_reused():
    lobed = GRID.copy()
    lobed[18:22] = 0
    assert_same_objects(convert_labels(map_ids(INDICES % 32 + 1, lobed), GRID.shape).labels, lobed)


def test_largest_object_retains_a_reused_id():
    labels = GRID.copy()
    labels[:4, :4] = 64
    converted = convert_labels(labels, labels.shape).labels
    np.testing.assert_array_equal(converted, np.where(labels == GRID, GRID, 65))


@pytest.mark.parametrize("seed", range(20))
def test_mask_components_match_scikit_image(seed):
    rng = np.random.default_rng(seed)
    mask = rng.random(rng.integers(1, 60, 2)) < rng.uniform(0, 0.7)
    np.testing.assert_array_equal(convert_labels(mask, mask.shape).labels, label(mask))


@pytest.mark.parametrize("seed", range(10))
def test_conversion_only_splits_ids(seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(1, rng.choice([3, 40, 900]), (2, 40, 50)) * (rng.random((40, 50)) < 0.3)
    labels, _, source_ids = convert_labels(values, values.shape)
    np.testing.assert_array_equal(source_ids[labels], values)
    np.testing.assert_array_equal(label(labels[0]), label(values[0]))


def test_stack_masks_are_numbered_through_and_3d_labels_are_retained():
    stack, image = np.stack([GRID, 0 * GRID, GRID]), fp.Image.of(np.stack([IMAGE] * 3), axes="ZYX")
    assert fp.Nuclei.from_labels(stack > 0, image).table["label"].tolist() == [*range(1, 129)]
    np.testing.assert_array_equal(fp.Nuclei.from_labels(stack[:, None], image).labels, stack)


def test_independently_numbered_planes_get_separate_ids():
    stack, image = np.stack([GRID, GRID[::-1]]), fp.Image.of(np.stack([IMAGE] * 2), axes="TYX")
    table = fp.Nuclei.from_labels(stack, image).table
    assert table["label"].tolist() == [*range(1, 129)]
    assert table["source_label"].tolist() == stack[*table[["t", "y", "x"]].to_numpy(int).T].tolist()
    assert fp.measure_nuclei(stack, image)["label"].tolist() == [*range(1, 65)] * 2


def test_label_files_retain_64_bit_ids(tmp_path):
    tifffile.imwrite(tmp_path / "labels.tif", values := map_ids((INDICES + 1) << 32))
    np.testing.assert_array_equal(read_labels(tmp_path / "labels.tif"), values)


def test_input_is_not_modified():
    values = map_ids(INDICES.astype(np.int32) % 32 + 1)
    original = values.copy()
    fp.Nuclei.from_labels(values, IMAGE)
    np.testing.assert_array_equal(values, original)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (GRID / 2, "whole numbers.*got 0.5"),
        (GRID - 1.0, "got -1"),
        (np.where(GRID > 0, np.inf, 0), "got inf"),
        (GRID.astype(str), "got dtype"),
        (GRID.reshape(160, 640), r"shape \(320, 320\), got \(160, 640\)"),
    ],
)
def test_remeasure_rejects_invalid_labels(values, cause):
    with pytest.raises(fp.InputError, match=cause):
        fp.remeasure(fp.Nuclei.from_labels(GRID, IMAGE), values, IMAGE)
