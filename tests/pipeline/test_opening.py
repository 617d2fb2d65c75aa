import shutil
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import tifffile

import napari_fuzzy_pathology as fp

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def study(tmp_path, tissue):
    (tmp_path / "study/in").mkdir(parents=True)
    PIL.Image.fromarray(tissue[:200, 200:456]).save(tmp_path / "study/in/a.png")
    return tmp_path / "study"


run_in_process = partial(fp.run_cohort, isolated=False)


def run(study, job, **options):
    assert not run_in_process(job, [study / "in"], study / "out", **options).failed
    return pd.read_csv(study / "out/summary.csv").iloc[0]


def test_moved_run_opens_as_library_results(study, tissue):
    run(study, fp.SegmentJob(pixel_size=0.5, marker="dab", nucleus_groups=2))
    run(study, fp.HeatmapJob(pixel_size=0.5))
    opened, pixels = (
        fp.open_results(study.rename(study.parent / "b") / "out"),
        tissue[:200, 200:456],
    )
    cells = fp.score_marker(fp.find_nuclei(pixels, pixel_size=0.5), pixels)
    cells = fp.classify_nuclei(cells, pixels, n_clusters=2)
    np.testing.assert_array_equal(opened.image.read(), pixels)
    np.testing.assert_array_equal(opened.nuclei.labels, cells.labels)
    pd.testing.assert_frame_equal(opened.nuclei.table, cells.table, check_dtype=False, atol=1e-4)
    assert opened.nuclei.sentences() == cells.sentences()
    np.testing.assert_array_equal(opened.clusters, fp.segment(pixels).labels)
    assert opened.heatmap.shares == fp.map_tissue(pixels, pixel_size=0.5).heatmap.shares


def test_cancelled_save_leaves_last_revision(tmp_path, smear):
    def stop(step, fraction):
        raise CancelledError

    nuclei = fp.find_nuclei(smear)
    work = fp.Results(fp.Image.of(smear), nuclei)
    fp.save_work(tmp_path / "w", work)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fp.NucleusModel, "save", stop)
        with pytest.raises(CancelledError):
            fp.save_work(tmp_path / "w", replace(work, name="other"))
    opened = fp.open_results(tmp_path / "w")
    assert (opened.name, len([*tmp_path.glob("w/*work-*")])) == ("image", 1)
    np.testing.assert_array_equal(opened.nuclei.membership, nuclei.membership)


def test_fluorescent_stack_round_trips(tmp_path, spots):
    values = np.array([[[2000 * spots(8, n), 900 * spots(3)] for n in (1, 2)]] * 3).astype("u2")
    metadata = {"axes": "TZCYX", "Channel": {"Name": ["DAPI", "CD3"]}}
    tifffile.imwrite(tmp_path / "a.ome.tif", values, photometric="minisblack", metadata=metadata)
    run_in_process(fp.SegmentJob(diameter=16), [tmp_path / "a.ome.tif"], tmp_path / "out")
    opened = fp.open_results(tmp_path / "out/a.ome.tif")
    fp.save_work(tmp_path / "own", opened)
    expected = fp.find_nuclei(fp.read_image(tmp_path / "a.ome.tif"), 16)
    (tmp_path / "a.ome.tif").unlink()
    again = fp.open_results(tmp_path / "own")
    assert (again.image.channels, again.nuclei.stack) == (("DAPI", "CD3"), expected.stack)
    np.testing.assert_array_equal(again.nuclei.labels, expected.labels)
    without = fp.open_results(tmp_path / "out")
    assert (without.image, len(without.nuclei.table)) == (None, len(expected.table))


def test_first_release_results_open(tmp_path):
    directory = shutil.copytree(STORED / "v1", tmp_path / "old")
    found, mapped = (fp.open_results(directory / name) for name in ("results", "heatmap-results"))
    assert (found.image.shape, found.clusters.count, found.heatmap) == ((64, 128), 3, None)
    assert (len(found.nuclei.table), np.count_nonzero(found.nuclei.labels)) == (2, 725)
    assert (mapped.heatmap.classes, mapped.heatmap.shares) == (["colon", "smear"], [0, 0.5, 0, 0.5])
    fp.save_work(found.folder, replace(found, nuclei=found.nuclei.only(np.array([True, False]))))
    assert pd.read_csv(directory / "results/summary.csv")["nuclei"].tolist() == [1]


def test_directory_without_results_raises(tmp_path):
    with pytest.raises(fp.InputError, match="holds no results"):
        fp.open_results(tmp_path)


def test_labels_above_65535_round_trip(tmp_path):
    labels = np.kron(np.arange(65530, 65546).reshape(4, 4), np.pad(np.ones((6, 6), int), 2))
    image = fp.Image.of(np.where(labels[..., None] > 0, [70, 40, 120], 240).astype(np.uint8))
    fp.save_work(tmp_path, fp.Results(image, fp.Nuclei.from_labels(labels, image)))
    np.testing.assert_array_equal(fp.open_results(tmp_path).nuclei.labels, labels)


def test_empty_marker_result_round_trips(study, tmp_path):
    PIL.Image.new("RGB", (128, 128), (245, 245, 245)).save(study / "in/a.png")
    run(study, fp.SegmentJob(marker="dab"))
    fp.save_work(tmp_path / "work", fp.open_results(study / "out"))
    cells = fp.open_results(tmp_path / "work").nuclei
    assert (len(cells.table), cells.grading.marker) == (0, "dab")


def test_saved_slide_is_not_opened_on_replaced_file(island_slide, tmp_path, tissue):
    image = fp.read_image(path := island_slide.copy(tmp_path / "slide.tif"))
    regions = {"corner": [np.array([[0.0, 0], [0, 9], [9, 9]])]}
    fp.save_work(tmp_path / "work", fp.Results(image, regions=regions, source=path))
    assert fp.open_results(tmp_path / "work").image.shape == image.shape
    tifffile.imwrite(tmp_path / "other.tif", tissue)
    path.rename(tmp_path / "renamed.tif")
    (tmp_path / "other.tif").rename(path)
    assert fp.open_results(tmp_path / "work").image is None
    assert (
        fp.open_results(tmp_path / "work", image=tmp_path / "renamed.tif").image.shape
        == image.shape
    )
