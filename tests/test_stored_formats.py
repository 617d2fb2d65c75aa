"""Files in ``stored/`` were written by releases. They are never regenerated, only added to."""

import json
import lzma
import re
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.models.nucleus_io import Architecture
from napari_fuzzy_pathology.models.nucleus_network import read_network
from napari_fuzzy_pathology.training.checkpoints import train_resumably
from napari_fuzzy_pathology.training.examples import Source
from napari_fuzzy_pathology.training.initialization import initialize_module
from napari_fuzzy_pathology.training.losses import compute_nucleus_loss
from napari_fuzzy_pathology.training.nucleus_crops import sample_training_crop
from napari_fuzzy_pathology.training.schedule import Schedule
from napari_fuzzy_pathology.training.synthetic_data import synthesize_examples
from napari_fuzzy_pathology.training.trainer import Trainer

VERSION_1, VERSION_2 = (Path(__file__).parent / "stored" / name for name in ("v1", "v2"))
RELEASE_0_2 = VERSION_1.with_name("v5")


def test_first_embeddings_and_head_reproduce_heatmap():
    tiles = fp.load_tiles(VERSION_1 / "embeddings.safetensors")
    result = fp.heatmap(tiles, VERSION_1 / "head.safetensors")
    assert (tiles.grid.tile, tiles.pixel_size) == ((64, 64), (0.5, 0.5))
    assert (result.classes, result.head.tile_scale) == (["colon", "smear"], (64, 32))
    np.testing.assert_allclose(result.membership[0], [[0.85354, 0.14646]], atol=1e-4)


def test_first_centers_load():
    assert fp.load_centers(VERSION_1 / "centres.json").tolist() == [[90, 60, 120], [240, 225, 170]]


def test_first_nucleus_model_detects_nuclei():
    model = fp.load_nucleus_model(VERSION_1 / "nucleus-model.json")
    found = fp.find_nuclei(fp.read_image(VERSION_1 / "field.png"), model=model)
    assert found.model.diameter == 30.92
    assert len(found.table) > 0


@pytest.mark.parametrize(
    "directory", [VERSION_1 / "results", VERSION_1 / "heatmap-results", VERSION_2 / "results"]
)
def test_old_output_directory_is_redone_and_archived_unchanged(tmp_path, directory, request):
    out = shutil.copytree(directory, tmp_path / "results")
    if directory.name == "results":
        job = fp.SegmentJob(diameter=24)
    else:
        request.getfixturevalue("weights_file")
        job = fp.HeatmapJob(head=fp.load_head(VERSION_1 / "head.safetensors"))
    report = fp.run_cohort(job, [VERSION_1 / "field.png"], out, isolated=False)
    assert report.set_aside == report.done == ["field.png"]
    (archived,) = out.glob("earlier-results/*/field.png")
    for file in (directory / "field.png").iterdir():
        assert (archived / file.name).read_bytes() == file.read_bytes()
    assert pd.read_csv(out / "summary.csv")["status"].tolist() == ["done"]


def test_version_2_keeps_channels_axes_and_origin():
    assert fp.load_centers(VERSION_2 / "centres.json").tolist() == [[3, 9], [200, 40]]
    tiles = fp.load_tiles(VERSION_2 / "embeddings.safetensors")
    assert (tiles.stack, tiles.origin) == (("T", (2,), None), (10, 20))
    assert fp.heatmap(tiles).table["t"].tolist() == [0, 1]
    model = fp.load_nucleus_model(VERSION_2 / "nucleus-model.json")
    assert (model.diameter, model.pixel_size, model.estimated) == (24.5, (0.25, 0.25), True)


def test_saved_work_opens_and_reproduces_classes_and_map():
    directory = VERSION_1.with_name("v3")
    work = fp.open_results(directory / "work")
    cells, mapped = work.nuclei, work.heatmap
    assert (len(cells.table), str(cells.percent_positive)) == (21, "67% (45 to 83)")
    assert cells.grading.stains == fp.load_stains(directory / "stains.json")
    assert (cells.examples, work.stroke_names) == ({1: "a", 21: "b"}, ("top", "bottom"))
    assert (work.image.pixel_size, work.regions["left"][0].shape) == ((0.5, 0.5), (4, 2))
    again = fp.classify_nuclei(cells, work.image, classifier=cells.classifier)
    assert again.table["class"].tolist() == cells.table["class"].tolist()
    remade = fp.heatmap(mapped.tiles, mapped.head).membership
    np.testing.assert_allclose(remade, mapped.membership, atol=1e-4)


def test_results_of_version_3_find_their_image_and_keep_their_fit(tmp_path):
    out = shutil.copytree(VERSION_1.parent, tmp_path / "moved") / "v4/results"
    assert fp.open_results(out).source == tmp_path / "moved/v1/field.png"
    fp.write_report(out)
    assert pd.read_csv(out / "summary.csv")["status"].tolist() == ["failed", "done"]
    job = fp.SegmentJob(fit_together=True).with_fit(next(out.glob("fits/*")))
    assert (len(job.centers), job.model.estimated) == (3, True)


@pytest.fixture(scope="module")
def section():
    return fp.read_image(RELEASE_0_2 / "images/section.png").read()


@pytest.fixture(scope="module")
def expected():
    """What release 0.2.0 computed on ``section`` with the files that it stored."""
    with np.load(RELEASE_0_2 / "expected.npz") as arrays:
        return dict(arrays)


def test_fine_tuned_model_reproduces_its_nuclei(section, expected):
    model = fp.load_nucleus_model(RELEASE_0_2 / "fine-tuned-model.json")
    nuclei = fp.find_nuclei(section, model=model, device="cpu")
    assert nuclei.model.diameter == expected["fine_tuned_diameter"]
    # Another CPU may round a pixel on an outline differently.
    assert np.count_nonzero(nuclei.labels != expected["fine_tuned_labels"]) <= 3
    np.testing.assert_allclose(
        nuclei.table["mean_membership"], expected["fine_tuned_membership"], atol=0.005
    )


def test_fine_tuned_model_survives_saving_and_further_tuning(section, expected, tmp_path):
    model = fp.load_nucleus_model(RELEASE_0_2 / "fine-tuned-model.json")
    model.save(tmp_path / "model.json")
    assert fp.load_nucleus_model(tmp_path / "model.json") == model
    labels = expected["fine_tuned_labels"]
    tuned = fp.fine_tune_nuclei([section], [labels], model=model, steps=2)
    nuclei = fp.find_nuclei(section, expected["fine_tuned_diameter"], model=tuned)
    assert len(nuclei.table) == pytest.approx(labels.max(), rel=0.1)


def test_network_file_finds_its_nuclei(section, expected):
    path = RELEASE_0_2 / "network.safetensors"
    diameter = fp.load_nucleus_model(RELEASE_0_2 / "nucleus-model.json").diameter
    nuclei = fp.find_nuclei(section, diameter, model=path)
    assert nuclei.model.tuned == read_network(path)
    # The release ran this network in int8.
    assert np.mean((nuclei.labels > 0) == (expected["labels"] > 0)) > 0.98


def test_checkpoint_resumes(tmp_path):
    path = tmp_path / "checkpoint.safetensors"
    path.write_bytes(lzma.decompress((RELEASE_0_2 / "checkpoint.safetensors.xz").read_bytes()))
    sample_crop = partial(sample_training_crop, [Source(synthesize_examples(2, 0), 1)], 32)
    module, fractions = initialize_module(Architecture(), 0), []
    trainer = Trainer(module, sample_crop, compute_nucleus_loss, Schedule(4, 0.001, 6))
    train_resumably(trainer, path, "data", lambda _, fraction: fractions.append(fraction))
    assert fractions == [0.5, 0.75, 1]
    # In the stored network, all but two channels of each layer are zero.
    stem = trainer.average.encoder.stages[0][0].weight.abs().sum(dim=(1, 2, 3))
    assert stem[:2].min() > 1 > stem[2:].max()


def test_classifier_reproduces_its_classes(section, expected):
    nuclei = fp.Nuclei.from_labels(expected["labels"], section, pixel_size=0.5)
    path = RELEASE_0_2 / "classifier.safetensors"
    table = fp.classify_nuclei(nuclei, section, classifier=path, device="cpu").table
    assert table["class"].tolist() == expected["classes"].tolist()
    np.testing.assert_allclose(table["class_membership"], expected["class_membership"], atol=1e-3)


def test_head_reproduces_its_memberships_from_stored_and_new_embeddings(section, expected):
    stored = fp.load_tiles(RELEASE_0_2 / "embeddings.safetensors")
    for tiles in (stored, fp.embed_tiles(section, pixel_size=0.5)):
        membership = fp.heatmap(tiles, RELEASE_0_2 / "head.safetensors").membership
        np.testing.assert_allclose(membership, expected["head_membership"], atol=0.005)


def test_corrected_run_opens_with_its_corrections(tmp_path):
    output_directory = shutil.copytree(RELEASE_0_2, tmp_path / "moved") / "results"
    results = fp.open_results(output_directory / "section.png")
    areas = pd.read_csv(output_directory / "section.png/nuclei.csv")["area_um2"]
    assert areas.min() < 25
    assert results.nuclei.table["area_um2"].tolist() == areas[areas >= 25].tolist()
    assert results.nuclei.classifier.classes == ("blue", "brown")
    assert results.heatmap.classes[0] == "epithelium"
    fp.write_report(output_directory)
    (row,) = pd.read_csv(output_directory / "summary.csv").itertuples()
    assert (row.corrected, row.nuclei) == (True, np.count_nonzero(areas >= 25))


def test_json_files_of_release_0_2_open():
    assert fp.load_centers(RELEASE_0_2 / "centres.json").shape == (3, 3)
    assert fp.load_nucleus_model(RELEASE_0_2 / "nucleus-model.json").pixel_size == (0.5, 0.5)
    stains = fp.estimate_stains(fp.read_image(RELEASE_0_2 / "images/section.png"))
    assert fp.load_stains(RELEASE_0_2 / "stains.json").dab == pytest.approx(stains.dab, abs=0.01)


def test_correction_of_release_0_2_takes_later_settings_and_saves(tmp_path):
    study = shutil.copytree(RELEASE_0_2, tmp_path / "moved")
    directory = study / "results/section.png"
    saved = {path: path.read_bytes() for path in directory.glob("work-*/*")}
    labels = fp.open_results(directory).nuclei.labels
    job = fp.SegmentJob(pixel_size=0.25, marker="dab", thresholds=[0.5])
    fp.run_cohort(job, [study / "images"], study / "results", isolated=False, report=False)
    (row,) = pd.read_csv(study / "results/summary.csv").itertuples()
    assert (row.nuclei, row.nuclear_area_um2, row.marker_threshold) == (53, 2572.5 / 4, 0.5)
    assert {path: path.read_bytes() for path in saved} == saved
    results = fp.open_results(directory)
    np.testing.assert_array_equal(results.nuclei.labels, labels)
    assert results.nuclei.classifier.classes == ("blue", "brown")


def test_save_on_run_of_release_0_2_repeats_its_steps(tmp_path):
    out = shutil.copytree(RELEASE_0_2, tmp_path / "moved") / "results"
    results = fp.open_results(out)
    nuclei = results.nuclei.only(results.nuclei.table.index >= 3)
    fp.save_work(results.folder, replace(results, nuclei=nuclei))
    (row,) = pd.read_csv(out / "summary.csv").itertuples()
    assert (row.status, row.nuclei, row.tissue_tiles) == ("done", 50, 208)
    assert row.h_score == pytest.approx(nuclei.h_score)
    assert fp.open_results(out).nuclei.table["class"].tolist() == nuclei.table["class"].tolist()
    (detected,) = out.glob("earlier-results/*/section.png/nuclei.csv")
    assert detected.read_bytes() == (RELEASE_0_2 / "results/section.png/nuclei.csv").read_bytes()


def test_inconsistent_row_and_sample_groups_of_release_0_2_are_migrated(tmp_path):
    """That release left a correction's areas at the pixel size of an earlier run."""
    out = shutil.copytree(RELEASE_0_2, tmp_path / "moved") / "results"
    record = out / "section.png/segment.json"
    record.write_text(re.sub(r'("pixel_size(_um)?": )0.5', r"\g<1>1", record.read_text()))
    groups = {"format": "fuzzy-pathology results", "version": 3, "groups": {"section": "treated"}}
    (out / "sample-groups.json").write_text(json.dumps(groups))
    fp.write_report(out)
    (row,) = pd.read_csv(out / "summary.csv").itertuples()
    assert (row.pixel_size_um, row.nuclear_area_um2, row.group) == (1, 2572.5 * 4, "treated")


def test_results_of_version_4_keep_correction_hidden_nuclei_and_sheet(tmp_path):
    study = shutil.copytree(VERSION_1.with_name("v6"), tmp_path / "moved")
    results = fp.open_results(study / "results")
    assert (len(results.nuclei.table), [*results.regions]) == (6, ["top"])
    assert (results.image.pixel_size, str(results.nuclei.h_score)) == ((0.5, 0.5), "67 (7 to 143)")
    job = fp.SegmentJob(pixel_size=0.5, marker="dab")
    fp.run_cohort(job, [study / "images"], study / "results", isolated=False, report=False)
    (row,) = pd.read_csv(study / "results/summary.csv").itertuples()
    assert (row.nuclei, row.marker_threshold, row.patient) == (9, 0.3, "p1")
