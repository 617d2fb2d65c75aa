import json
import shutil
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tifffile

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.pipeline import updating

TRIANGLE = {"tumour": [np.array([[0.0, 0], [0, 120], [120, 120]])]}


@pytest.fixture
def segment(run, write_section):
    """Run on ``in``, which starts with ``a.png`` and ``b.png``."""
    for index, name in enumerate("ab"):
        write_section(f"in/{name}.png", 2 * index)

    def segment(run_options=(), **options):
        return run("in", job=fp.SegmentJob(**{"diameter": 16} | options), **dict(run_options))

    return segment


@pytest.fixture
def open_input(tmp_path):
    return lambda name="a.png": fp.open_results(tmp_path / "out" / name)


def save_first_nuclei(results, count):
    nuclei = results.nuclei.only(np.arange(len(results.nuclei.table)) < count)
    return fp.save_work(results.folder, replace(results, nuclei=nuclei))


def count_archived_nuclei(directory):
    return sorted(len(fp.open_results(p).nuclei.table) for p in directory.glob("earlier-work-*"))


def write_regions(path):
    ring = [[0, 0], [128, 0], [128, 64], [0, 64], [0, 0]]
    feature = {
        "geometry": {"type": "Polygon", "coordinates": [ring]},
        "properties": {"name": "top"},
    }
    path.write_text(json.dumps(feature))
    return path


def test_save_updates_summary_pooled_table_and_report(segment, open_input, read_summary, tmp_path):
    before = segment().summary
    detected = (tmp_path / "out/a.png/nuclei.csv").read_bytes()
    save_first_nuclei(save_first_nuclei(open_input(), 6), 5)
    after = read_summary()
    assert (after["nuclei"]["a.png"], after["corrected"].notna().tolist()) == (5, [True, False])
    unchanged = ["segment_settings", "cluster_1_share", "tissue_area_px2"]
    pd.testing.assert_frame_equal(after[unchanged], before[unchanged])
    assert len(pd.read_parquet(tmp_path / "out/all-nuclei.parquet")) == after["nuclei"].sum()
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert ("a.png</a> <em>(corrected)" in page, "b.png</a> <em>" in page) == (True, False)
    (archived,) = tmp_path.glob("out/earlier-results/*/a.png/nuclei.csv")
    assert archived.read_bytes() == detected
    assert len([*tmp_path.glob("out/a.png/*work-*")]) == 1
    assert segment().already_done == ["a.png", "b.png"]


def test_save_in_large_cohort_touches_no_other_input(
    segment, open_input, read_summary, tmp_path, monkeypatch
):
    monkeypatch.setattr(updating, "_MAX_INPUTS_FOR_REPORT", 1)
    count = segment({"report": True}).counts["b.png"]
    (tmp_path / "in/b.png").unlink()
    table = tmp_path / "out/b.png/nuclei.csv"
    table.write_bytes(bytes(table.stat().st_size))
    save_first_nuclei(open_input(), 5)
    assert read_summary()["nuclei"].tolist() == [5, count]
    assert not [*tmp_path.glob("out/all-*"), *tmp_path.glob("out/report.html")]


def test_later_settings_apply_to_corrected_outlines(segment, open_input):
    segment(pixel_size=0.5)
    saved = save_first_nuclei(open_input(), 5)
    summary = segment(
        diameter=25, pixel_size=0.25, marker="dab", thresholds=0.5, n_clusters=4
    ).summary
    row, reopened = summary.loc["a.png"], open_input()
    expected = fp.Nuclei.from_labels(saved.nuclei.labels, saved.image, pixel_size=0.25)
    assert (row["nuclei"], row["tissue_area_um2"]) == (5, (128 * 0.25) ** 2)
    assert row["nuclear_area_um2"] == expected.table["area_um2"].sum()
    assert row["h_score"] == pytest.approx(
        fp.score_marker(expected, saved.image, thresholds=0.5).h_score
    )
    assert summary["segment_settings"].nunique() == summary["marker_threshold"].nunique() == 1
    np.testing.assert_array_equal(reopened.nuclei.labels, saved.nuclei.labels)
    assert (reopened.nuclei.pixel_size, reopened.clusters.count) == ((0.25, 0.25), 4)
    save_first_nuclei(reopened, 4)
    assert "h_score" not in segment().summary


def test_later_network_gives_corrected_outlines_cell_types(segment, open_input):
    segment()
    opened = open_input()
    outlines = fp.Nuclei.from_labels(opened.nuclei.labels, opened.image)
    fp.save_work(opened.folder, replace(opened, nuclei=outlines))
    segment(model="fast")
    table = open_input().nuclei.table
    assert table["cell_type"].notna().sum() == len(outlines.table)


@pytest.mark.parametrize("max_field_pixels", [4096**2, 64**2], ids=["field", "slide"])
def test_relaxed_filter_restores_hidden_nuclei(segment, open_input, monkeypatch, max_field_pixels):
    monkeypatch.setattr("napari_fuzzy_pathology.image.image.FIELD_PIXELS", max_field_pixels)
    total = segment().counts["a.png"]
    visible = segment(min_area=open_input().nuclei.table["area_px2"].median()).counts["a.png"]
    save_first_nuclei(open_input(), visible - 1)
    save_first_nuclei(open_input(), visible - 2)
    assert segment().counts["a.png"] == total - 2 > visible
    nuclei = open_input().nuclei
    assert np.unique(nuclei.labels)[1:].tolist() == nuclei.table["label"].tolist()


def test_drawn_nuclei_replace_only_hidden_ones_that_they_cover(segment, open_input):
    total = segment().counts["a.png"]
    detected = np.array(open_input().nuclei.labels)
    assert segment(min_area=1e6).counts["a.png"] == 0
    opened, labels = open_input(), np.zeros_like(detected)
    labels[detected == 3] = 1  # The label of another hidden nucleus.
    fp.save_work(
        opened.folder, replace(opened, nuclei=fp.remeasure(opened.nuclei, labels, opened.image))
    )
    assert segment().counts["a.png"] == total
    restored = open_input().nuclei.labels
    np.testing.assert_array_equal(restored > 0, detected > 0)
    np.testing.assert_array_equal(restored == 1, detected == 3)


def test_users_threshold_holds_until_runs_marker_changes(segment, open_input, read_summary):
    segment(marker="dab")
    opened = open_input()
    fp.save_work(opened.folder, replace(opened, nuclei=fp.regrade(opened.nuclei, [0.3, 0.5, 0.7])))
    save_first_nuclei(open_input(), 5)
    for summary in (read_summary(), segment(marker="dab", pixel_size=0.5).summary):
        assert summary["marker_threshold"].tolist() == [0.3, 0.15]
        assert summary["segment_settings"].nunique() == 2
    summary = segment(marker="dab", thresholds=0.4).summary
    assert summary["marker_threshold"].tolist() == [0.4, 0.4]
    assert summary["segment_settings"].nunique() == 1


def test_users_pixel_size_is_stated_in_its_row(segment, open_input, read_summary):
    segment()
    opened = open_input()
    nuclei = fp.remeasure(opened.nuclei, opened.nuclei.labels, opened.image, pixel_size=2)
    fp.save_work(opened.folder, replace(opened, nuclei=nuclei))
    assert read_summary().loc["a.png", ["pixel_size_um", "tissue_area_um2"]].tolist() == [2, 256**2]
    assert open_input().image.pixel_size == (2, 2)
    assert segment(pixel_size=1).summary["pixel_size_um"].tolist() == [1, 1]


def test_users_classes_hold_until_runs_classifier_changes(segment, open_input):
    def train(results, names):
        examples = dict(zip(results.nuclei.table["label"].tolist(), names, strict=False))
        return fp.classify_nuclei(results.nuclei, results.image, examples=examples)

    segment()
    first, second = (train(open_input("b.png"), names).classifier for names in ("pqpq", "xyyx"))
    segment(classifier=first)
    cells = train(opened := open_input(), "xyxy")
    fp.save_work(opened.folder, replace(opened, nuclei=cells))
    save_first_nuclei(open_input(), 8)
    segment(classifier=first, marker="dab")
    assert open_input().nuclei.table["class"].tolist() == cells.table["class"][:8].tolist()
    segment(classifier=second)
    reopened = open_input().nuclei
    np.testing.assert_array_equal(reopened.classifier.centers, second.centers)
    assert (reopened.examples, reopened.table["class"][:4].tolist()) == (cells.examples, [*"xyxy"])


def test_painted_map_follows_later_pixel_size(segment, run, open_input, read_summary):
    run("in", job=fp.HeatmapJob(pixel_size=0.5))
    opened = open_input()
    groups = fp.heatmap(opened.heatmap.tiles, n_clusters=2)
    fp.save_work(opened.folder, replace(opened, heatmap=groups))
    assert read_summary()["share_group_1"]["a.png"] == pytest.approx(groups.shares[0])
    row = run("in", job=fp.HeatmapJob(pixel_size=1)).summary.loc["a.png"]
    assert (row["share_group_1"], row["tissue_area_um2"]) == (
        pytest.approx(groups.shares[0]),
        128**2,
    )
    np.testing.assert_array_equal(open_input().heatmap.membership, groups.membership)


def test_moved_study_counts_corrections_in_its_regions(run, write_section, tmp_path):
    write_section("old/in/a.png")
    run(
        "old/in",
        job=fp.SegmentJob(diameter=16, regions=write_regions(tmp_path / "old/r.geojson")),
        out="old/out",
    )
    study = (tmp_path / "old").rename(tmp_path / "new")
    save_first_nuclei(fp.open_results(study / "out"), 2)
    assert pd.read_csv(study / "out/all-regions.csv")["nuclei"].tolist() == [2]
    job = fp.SegmentJob(diameter=16, regions=study / "r.geojson")
    assert run("new/in", job=job, out="new/out").already_done == ["a.png"]


def test_drawn_regions_count_detected_nuclei_until_removed(segment, open_input, tmp_path):
    count = segment().counts["a.png"]
    fp.save_work(tmp_path / "out/a.png", replace(open_input(), regions=TRIANGLE))
    expected = fp.measure_regions(TRIANGLE, open_input().nuclei)["nuclei"].tolist()
    assert pd.read_csv(tmp_path / "out/all-regions.csv")["nuclei"].tolist() == expected
    assert segment(keep_edge=False).counts["a.png"] < count
    fp.save_work(tmp_path / "out/a.png", replace(open_input(), regions={}))
    assert "region" not in open_input().nuclei.table
    assert not [*tmp_path.glob("out/all-regions.csv"), *tmp_path.glob("out/a.png/regions.csv")]


def test_replaced_image_is_not_opened_with_old_nuclei(segment, open_input, write_section):
    segment()
    path = write_section("in/a.png", 4)
    opened = open_input()
    assert opened.image is None
    with pytest.raises(fp.InputError, match=r"results\.image is None"):
        save_first_nuclei(opened, 1)
    with pytest.raises(fp.InputError, match="is not the image"):
        fp.open_results(opened.folder, image=path)


@pytest.mark.parametrize("is_rerun_first", [False, True])
def test_save_counts_only_for_opened_image(segment, open_input, write_section, is_rerun_first):
    segment()
    opened = open_input()
    expected = len(fp.find_nuclei(fp.read_image(write_section("in/a.png", 4)), 16).table)
    if is_rerun_first:
        segment()
    save_first_nuclei(opened, 1)
    assert segment().counts["a.png"] == len(open_input().nuclei.table) == expected > 2
    save_first_nuclei(open_input(), 2)
    for index, count in ((0, 1), (4, 2)):
        write_section("in/a.png", index)
        assert segment().counts["a.png"] == count


def test_corrections_follow_renamed_and_swapped_images(segment, open_input, tmp_path):
    a, b, c = (tmp_path / f"in/{name}.png" for name in "abc")
    segment()
    save_first_nuclei(open_input(), 1)
    opened = save_first_nuclei(open_input("b.png"), 3)
    b.rename(c)
    assert segment().counts == {"a.png": 1, "c.png": 3}
    assert save_first_nuclei(opened, 2).folder.name == "c.png"
    for old, new in ((a, b), (c, a), (b, c)):
        old.rename(new)
    assert segment().counts == {"a.png": 2, "c.png": 1}
    c.rename(tmp_path / "away.png")
    assert segment().counts == {"a.png": 2}
    (tmp_path / "away.png").rename(b)
    assert segment().counts == {"a.png": 2, "b.png": 1}


def test_save_while_image_is_unreachable(segment, open_input, read_summary, tmp_path):
    segment()
    opened = open_input()
    (tmp_path / "in").rename(tmp_path / "unmounted")
    save_first_nuclei(opened, 3)
    assert read_summary()["nuclei"]["a.png"] == 3
    (tmp_path / "unmounted").rename(tmp_path / "in")
    assert segment().counts["a.png"] == 3


def test_results_made_from_pixels_are_saved_only_on_their_input(segment, read_summary, tmp_path):
    segment()
    image = fp.Image.of(fp.read_image(tmp_path / "in/a.png").read())
    results = fp.Results(image, fp.filter_nuclei(fp.find_nuclei(image, 16), keep_edge=False))
    with pytest.raises(fp.InputError, match="is not the image of"):
        fp.save_work(tmp_path / "out/b.png", results)
    fp.save_work(tmp_path / "out/a.png", results)
    assert read_summary()["nuclei"]["a.png"] == len(results.nuclei.table)


def test_two_viewers_merge_different_parts_and_archive_conflicts(segment, open_input, read_summary):
    segment()
    first, second, third = open_input(), open_input(), open_input()
    assert save_first_nuclei(first, 3).baseline.conflict_archive is None
    second = fp.save_work(second.folder, replace(second, regions=TRIANGLE))
    fp.save_work(second.folder, second)
    assert (len(open_input().nuclei.table), [*open_input().regions]) == (3, ["tumour"])
    archive = save_first_nuclei(third, 4).baseline.conflict_archive
    assert (read_summary()["nuclei"]["a.png"], [*open_input().regions]) == (4, ["tumour"])
    assert len((archived := fp.open_results(archive)).nuclei.table) == 3
    assert archived.image.shape == (128, 128)


def test_simultaneous_saves_all_survive(segment, open_input, read_summary, tmp_path):
    segment()
    with ThreadPoolExecutor(4) as pool:
        [*pool.map(save_first_nuclei, [open_input() for _ in range(4)], range(1, 5))]
    current = read_summary()["nuclei"]["a.png"]
    assert sorted([current, *count_archived_nuclei(tmp_path / "out/a.png")]) == [1, 2, 3, 4]


def test_save_elsewhere_archives_other_work(segment, open_input, tmp_path):
    segment()
    for name in ("a.png", "b.png"):
        saved = fp.save_work(tmp_path / "work", open_input(name))
    fp.save_work(tmp_path / "work", saved)
    assert count_archived_nuclei(tmp_path / "work") == [len(open_input().nuclei.table)]


@pytest.mark.parametrize(
    "trigger", ["Checking earlier results", "a.png: Writing", "a.png: Done", "Writing the report"]
)
def test_save_during_run_reaches_summary_and_report(segment, open_input, tmp_path, trigger):
    def save_once(step, fraction):
        if step == trigger and viewers:
            save_first_nuclei(viewers.pop(), 3)
            assert len(open_input().nuclei.table) == 3

    segment()
    viewers = [open_input()]
    row = segment({"progress": save_once, "report": True}, marker="dab").summary.loc["a.png"]
    assert (row["status"], row["nuclei"], row["marker_threshold"]) == ("done", 3, 0.15)
    assert (pd.read_parquet(tmp_path / "out/all-nuclei.parquet")["image"] == "a.png").sum() == 3


def test_cancelled_update_leaves_row_outdated(segment, open_input, read_summary, tmp_path):
    def cancel(step, fraction):
        if step == "Measuring":
            raise CancelledError

    segment()
    opened = open_input()
    nuclei = opened.nuclei.only(opened.nuclei.table.index < 3)
    with pytest.raises(CancelledError):
        fp.save_work(opened.folder, replace(opened, nuclei=nuclei), progress=cancel)
    assert read_summary()["status"].tolist() == ["outdated", "done"]
    fp.write_report(tmp_path / "out")
    assert read_summary()["nuclei"]["a.png"] == 3


def test_damaged_correction_affects_only_its_row(segment, open_input, tmp_path):
    segment()
    for name in ("a.png", "b.png"):
        save_first_nuclei(open_input(name), 3)
    next(tmp_path.glob("out/a.png/work-*/nuclei.csv")).unlink()
    report = segment({"report": True})
    assert (report.summary["status"].tolist(), report.counts["a.png"]) == (["damaged", "done"], 3)
    report = segment({"report": True}, marker="dab")
    assert (report.summary["status"].tolist(), report.counts) == (["failed", "done"], {"b.png": 3})
    assert (tmp_path / "out/report.html").is_file()
    fp.save_work(tmp_path / "out/a.png", open_input())
    assert segment(marker="dab").counts == {"a.png": 3, "b.png": 3}


def test_unreadable_work_file_fails_only_its_row(segment, open_input, tmp_path):
    segment()
    saved = save_first_nuclei(open_input(), 3)
    (saved.folder / "work.json").write_text("{")
    assert segment({"report": True}).summary["status"].tolist() == ["failed", "done"]
    fp.save_work(saved.folder, saved)
    assert segment().counts["a.png"] == 3


def test_deleting_work_directory_drops_correction(segment, open_input, tmp_path):
    counts = segment().counts
    save_first_nuclei(open_input(), 3)
    shutil.rmtree(next(tmp_path.glob("out/a.png/work-*")))
    assert segment().counts == counts


def test_stack_scene_is_corrected_alone_and_restores_hidden_nuclei(
    run, open_input, spots, tmp_path
):
    plane = np.where(np.arange(144)[:, None] < 48, spots(5), spots(9))
    metadata = {"axes": "ZCYX", "Channel": {"Name": ["DAPI", "CD3"]}}
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        for name in ("left", "right"):
            values = (2000 * np.array([[plane, spots(3)]] * 2)).astype("u2")
            writer.write(values, photometric="minisblack", metadata=metadata | {"Name": name})
    assert {*run("a.ome.tif", job=fp.SegmentJob(diameter=16, min_area=150)).counts.values()} == {12}
    save_first_nuclei(open_input("a.ome.tif/right"), 11)
    report = run("a.ome.tif", job=fp.SegmentJob(diameter=16, marker="CD3"))
    assert report.counts == {"a.ome.tif/left": 18, "a.ome.tif/right": 17}
    table = open_input("a.ome.tif/right").nuclei.table
    assert table["z"].value_counts().to_dict() == {0: 9, 1: 8}
