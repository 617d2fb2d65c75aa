import errno
import json
import subprocess
import sys
import time
from concurrent.futures import CancelledError
from functools import partial

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import tifffile

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.models.backbones.backbone import Backbone

JOB = fp.SegmentJob(diameter=24)
NAMES = ["a.png", "a.tif", "other/a.png"]


run_in_process = partial(fp.run_cohort, isolated=False)


def test_results_equal_library_functions(images, tmp_path):
    assert run_in_process(JOB, [images], tmp_path / "out").done == NAMES
    summary = pd.read_csv(tmp_path / "out/summary.csv", index_col="input")
    for name in NAMES:
        image, directory = fp.read_image(images / name), tmp_path / "out" / name
        nuclei = fp.find_nuclei(image, diameter=24)
        np.testing.assert_array_equal(tifffile.imread(directory / "nuclei.tif"), nuclei.labels)
        np.testing.assert_array_equal(
            tifffile.imread(directory / "clusters.tif"), fp.segment(image).labels
        )
        pd.testing.assert_frame_equal(
            pd.read_csv(directory / "nuclei.csv"), nuclei.table, check_dtype=False, atol=1e-4
        )
        assert summary.loc[name, "nuclei"] == len(nuclei.table) > 0
        assert summary.loc[name, "nuclear_area_px2"] == np.count_nonzero(nuclei.labels)
    assert (
        json.loads((tmp_path / "out/run.json").read_text())["segment"]["settings"]["diameter"] == 24
    )


def test_preprocessing_applies_to_clusters(images, tmp_path):
    run_in_process(fp.SegmentJob(preprocess=True), [images / "a.png"], tmp_path / "out")
    expected = fp.segment(fp.preprocess(fp.read_image(images / "a.png"))).labels
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out/a.png/clusters.tif"), expected)


def test_slide_is_written_as_pyramid(island_slide, tmp_path):
    run_in_process(JOB, [island_slide], tmp_path)
    table = pd.read_csv(tmp_path / "island.tif/nuclei.csv")
    with tifffile.TiffFile(tmp_path / "island.tif/nuclei.tif") as file:
        assert len(file.series[0].levels) == 2
        assert np.count_nonzero(file.asarray()) == table["area_um2"].sum() / 0.5**2 > 0
    assert fp.read_image(tmp_path / "island.tif/clusters.tif").pixel_size == (0.5, 0.5)


def test_unreadable_file_fails_alone(images, tmp_path):
    (images / "=1+1.png").write_bytes(b"not a picture")
    report = run_in_process(JOB, [images, tmp_path / "missing.png"], tmp_path / "out")
    assert (report.done, list(report.failed)) == (NAMES, ["=1+1.png", "missing.png"])
    first = pd.read_csv(tmp_path / "out/summary.csv").iloc[0]
    assert (first["input"], first["status"]) == ("'=1+1.png", "failed")
    assert "cannot be read" in first["error"]


def test_rerun_skips_done_inputs_and_nested_results(images):
    run_in_process(JOB, [images], images / "out")
    stamp = (images / "out/a.png/nuclei.tif").stat().st_mtime_ns
    report = run_in_process(JOB, [images], images / "out")
    assert (report.done, report.already_done, report.failed) == ([], NAMES, {})
    assert (images / "out/a.png/nuclei.tif").stat().st_mtime_ns == stamp


def test_changed_input_or_output_is_redone_and_archived(images, tmp_path, smear):
    out = tmp_path / "out"
    run_in_process(JOB, [images], out)
    PIL.Image.fromarray(smear[::-1]).save(images / "a.png")
    (out / "a.tif/nuclei.csv").write_text("corrected by the user")
    report = run_in_process(JOB, [images], out)
    assert report.done == report.set_aside == ["a.png", "a.tif"]
    assert (
        next(out.glob("earlier-results/*/a.tif/nuclei.csv")).read_text() == "corrected by the user"
    )


def test_new_settings_redo_only_named_inputs(read_files, images, tmp_path):
    out = tmp_path / "out"
    run_in_process(JOB, [images], out)
    before = read_files(out / "a.png"), read_files(out / "a.tif")
    report = run_in_process(fp.SegmentJob(n_clusters=4), [images / "a.png"], out)
    assert "mixes 2 sets of settings" in report.sentences()[-2]
    settings = pd.read_csv(out / "summary.csv")["segment_settings"]
    assert settings.str.extract(r"n_clusters=(\d)")[0].tolist() == ["4", "3", "3"]
    assert (
        read_files(next(out.glob("earlier-results/*/a.png"))),
        read_files(out / "a.tif"),
    ) == before
    assert "Settings of a.tif, other/a.png." in (out / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("job_class", "options", "message"),
    [
        (fp.SegmentJob, {"m": 1}, "m is invalid, got 1"),
        (fp.SegmentJob, {"diameter": -3}, "diameter is invalid, got -3"),
        (fp.SegmentJob, {"diameter": 1}, "diameter must be"),
        (fp.SegmentJob, {"min_aera": 3}, "min_aera is invalid"),
        (fp.SegmentJob, {"min_area": 9, "max_area": 3}, "smallest area"),
        (fp.SegmentJob, {"thresholds": [0.2]}, "need a marker"),
        (fp.SegmentJob, {"marker": "dab", "thresholds": [3, 2, 1]}, "threshold"),
        (fp.SegmentJob, {"regions": "absent.geojson"}, "absent.geojson"),
        (fp.HeatmapJob, {"head": "breast", "n_clusters": 2}, "not both"),
        (fp.HeatmapJob, {"backbone": Backbone("resnet50", weights="absent")}, "absent"),
    ],
)
def test_invalid_option_fails_before_any_write(images, tmp_path, job_class, options, message):
    with pytest.raises(fp.InputError, match=message):
        run_in_process(job_class(**options), [images], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_foreign_files_are_not_overwritten(read_files, images, tmp_path):
    (tmp_path / "summary.csv").write_text("mine")
    before = read_files(tmp_path)
    for out, cause in ((images, "where results go"), (tmp_path, "would be overwritten")):
        with pytest.raises(fp.InputError, match=cause):
            run_in_process(JOB, [images], out)
    assert read_files(tmp_path) == before


def test_run_resumes_after_full_disk(images, tmp_path, monkeypatch):
    def write_until_full(path, nuclei):
        if "other" in path.parts:
            raise OSError(errno.ENOSPC, "No space left on device")
        fp.write_nuclei_csv(path, nuclei)

    with monkeypatch.context() as patch:
        patch.setattr("napari_fuzzy_pathology.pipeline.contents.write_nuclei_csv", write_until_full)
        assert run_in_process(JOB, [images], tmp_path / "out").failed == {
            "other/a.png": "No space left on device. errors.log has the traceback."
        }
    assert run_in_process(JOB, [images], tmp_path / "out").done == ["other/a.png"]


def test_cancellation_retains_finished_inputs(images, tmp_path):
    for index in range(20):
        (images / f"z{index}.png").symlink_to(images / "a.png")

    def cancel_after_the_first(step, fraction):
        if (tmp_path / "out/a.png/segment.json").exists():
            raise CancelledError

    with pytest.raises(CancelledError):
        run_in_process(JOB, [images], tmp_path / "out", progress=cancel_after_the_first)
    finished = pd.read_csv(tmp_path / "out/summary.csv")["input"].tolist()
    assert "a.png" in finished
    assert len(finished) < 10


def test_killed_command_resumes(read_files, images, tmp_path):
    for index in range(20):
        (images / f"z{index}.png").symlink_to(images / "a.png")
    out = tmp_path / "out"
    command = [
        sys.executable,
        "-m",
        "napari_fuzzy_pathology",
        "segment",
        images,
        "-o",
        out,
        "--diameter=24",
    ]
    with subprocess.Popen(command) as process:
        while process.poll() is None and not (out / "z11.png/nuclei.tif").exists():
            time.sleep(0.002)
        process.kill()
    report = run_in_process(JOB, [images], out)
    assert "a.png" in report.already_done
    assert report.done
    run_in_process(JOB, [images], tmp_path / "clean")
    assert read_files(out).keys() == read_files(tmp_path / "clean").keys()
    assert (out / "summary.csv").read_bytes() == (tmp_path / "clean/summary.csv").read_bytes()


def test_fit_together_shares_cluster_labels(tmp_path, smear):
    (tmp_path / "in").mkdir()
    pale = np.maximum(smear, 190)
    pale[:20] = smear[:20]
    for name, image in (("dark.png", smear), ("pale.png", pale)):
        PIL.Image.fromarray(image).save(tmp_path / "in" / name)
    run_in_process(
        fp.SegmentJob(fit_together=True, n_clusters=4), [tmp_path / "in"], tmp_path / "out"
    )
    dark, light = (
        tifffile.imread(tmp_path / f"out/{n}.png/clusters.tif") for n in ("dark", "pale")
    )
    np.testing.assert_array_equal(dark[:20], light[:20])


def test_heatmap_reuses_embeddings_for_new_head(tiles, two_tissues, tmp_path, monkeypatch):
    PIL.Image.fromarray(two_tissues).save(tmp_path / "a.png")
    inputs, out = [tmp_path / "a.png"], tmp_path / "out"
    run_in_process(JOB, inputs, out)
    run_in_process(fp.HeatmapJob(tile_size=64), inputs, out)
    monkeypatch.setattr("napari_fuzzy_pathology.models.backbones.backbone.get_extractor", None)
    assert run_in_process(fp.HeatmapJob(tile_size=64, n_clusters=2), inputs, out).done == ["a.png"]
    expected = fp.heatmap(tiles, n_clusters=2).membership
    np.testing.assert_array_equal(tifffile.imread(out / "a.png/membership.tif"), expected)
    row = pd.read_csv(out / "summary.csv").iloc[0]
    assert (row["tissue_tiles"], row["share_group_1"], row["nuclei"] > 0) == (12, 0.5, True)


@pytest.mark.usefixtures("weights_file")
def test_fit_together_shares_tissue_groups(tmp_path, tissue, smear):
    (tmp_path / "in").mkdir()
    for name, image in (("colon", tissue), ("smear", smear)):
        PIL.Image.fromarray(image[:192, :192]).save(tmp_path / f"in/{name}.png")
    run_in_process(
        fp.HeatmapJob(tile_size=96, n_clusters=2, fit_together=True),
        [tmp_path / "in"],
        tmp_path / "out",
    )
    assert sorted(pd.read_csv(tmp_path / "out/summary.csv")["share_group_1"]) == [0, 1]


def test_failure_is_listed_until_fixed_or_deleted(images, tmp_path):
    def get_statuses(*inputs):
        run_in_process(JOB, inputs, tmp_path / "out")
        return pd.read_csv(tmp_path / "out/summary.csv", index_col="input")["status"]

    for name in ("bad.png", "worse.png"):
        (images / name).write_bytes(b"no picture")
    get_statuses(images)
    assert get_statuses(images / "a.png")["bad.png"] == "failed"
    (images / "bad.png").write_bytes((images / "a.png").read_bytes())
    (images / "worse.png").unlink()
    assert set(get_statuses(images / "bad.png")) == {"done"}


def test_nucleus_groups_fitted_together_share_one_classifier(run, tmp_path, tissue):
    (tmp_path / "in").mkdir()
    for name, width in (("a.png", 256), ("b.png", 200)):
        PIL.Image.fromarray(tissue[:256, 256:][:, :width]).save(tmp_path / "in" / name)
    run("in", job=fp.SegmentJob(fit_together=True, nucleus_groups=3), report=True)
    (classifier,) = tmp_path.glob("out/fits/*/classifier.safetensors")
    for name in ("a.png", "b.png"):
        image = fp.read_image(tmp_path / "in" / name)
        table = (stored := fp.open_results(tmp_path / "out" / name).nuclei).table
        nuclei = fp.find_nuclei(image, stored.model.diameter)
        expected = fp.classify_nuclei(nuclei, image, classifier=classifier).table["class"]
        assert table["class"].tolist() == expected.tolist()
        assert {"group 1", "group 2", "group 3"} <= {*expected}


def test_fluorescent_nucleus_groups_are_fitted_across_pixel_sizes(run, tmp_path, spots):
    (tmp_path / "in").mkdir()
    channels = np.array([2000 * spots(8), 900 * spots(8, 1)]).astype("u2") + 50
    for name, zoom in (("a", 1), ("b", 2)):
        metadata = {"axes": "CYX", "Channel": {"Name": ["DAPI", "CD3"]}}
        metadata |= dict.fromkeys(("PhysicalSizeX", "PhysicalSizeY"), 0.5 / zoom)
        values = channels.repeat(zoom, 1).repeat(zoom, 2)
        tifffile.imwrite(tmp_path / f"in/{name}.ome.tif", values, metadata=metadata)
    assert not run("in", job=fp.SegmentJob(fit_together=True, nucleus_groups=2)).failed
    first, second = (fp.open_results(tmp_path / f"out/{n}.ome.tif").nuclei for n in "ab")
    np.testing.assert_array_equal(first.classifier.centers, second.classifier.centers)
    assert (len(first.table), len(second.table)) == (9, 9)


def test_nucleus_groups_accept_empty_image(run, tmp_path):
    PIL.Image.new("RGB", (128, 128), (245, 245, 245)).save(tmp_path / "a.png")
    assert run("a.png", job=fp.SegmentJob(nucleus_groups=3), report=True).counts == {"a.png": 0}


@pytest.mark.parametrize("option", ["min_area", "max_area", "ring"])
def test_size_option_never_mixes_units(run, write_section, write_slide, tissue, tmp_path, option):
    write_section("in/plain.png")
    write_slide(tmp_path / "in/calibrated.tif", tissue[:128, :128], levels=1)
    job, message = (
        fp.SegmentJob(diameter=16, **{option: 9}),
        "for calibrated.tif but in pixels for plain",
    )
    with pytest.raises(fp.InputError, match=f"{option} would be in micrometres {message}"):
        run("in", job=job)
    assert run("in/calibrated.tif", job=job).done == ["calibrated.tif"]
    with pytest.raises(fp.InputError, match=message):
        run("in/plain.png", job=job)
    assert len(run("in", job=fp.SegmentJob(diameter=16, pixel_size=0.5, **{option: 9})).done) == 2


@pytest.mark.parametrize(
    "job",
    [
        fp.SegmentJob(device="cpu", regions="tissue", nucleus_groups=2, pixel_size=0.5),
        fp.HeatmapJob(device="cpu", pixel_size=0.5),
    ],
    ids=["segment", "heatmap"],
)
def test_device_reaches_every_network(run, write_section, monkeypatch, job):
    requested = set()
    for name, module in [*sys.modules.items()]:
        if name.startswith(fp.__name__) and "resolve_device" in vars(module):
            monkeypatch.setattr(module, "resolve_device", lambda d: requested.add(d) or "cpu")
    write_section("a.png")
    assert run("a.png", job=job).done
    assert requested == {"cpu"}
    assert run("a.png", job=job.model_copy(update={"device": "auto"})).already_done
