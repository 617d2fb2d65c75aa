import pytest

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.pipeline.inputs import find_inputs


def test_names_are_relative_or_bare(images):
    assert list(find_inputs([images])) == ["a.png", "a.tif", "other/a.png"]
    assert list(find_inputs([images / "other/a.png", images / "other/../other/a.png"])) == ["a.png"]


def test_colliding_names_gain_directories(images):
    found = find_inputs([images / "a.png", images / "other"])
    assert found == {
        "données brutes/a.png": images / "a.png",
        "other/a.png": images / "other/a.png",
    }


def test_hidden_files_companions_and_loops_are_skipped(images):
    for name in (".DS_Store", "._a.png", "Thumbs.db", "s.vms", "s.jpg", "s(1,0).jpg", "z.JPG"):
        (images / name).touch()
    (images / "other/back").symlink_to(images)
    assert list(find_inputs([images])) == ["a.png", "a.tif", "other/a.png", "s.vms", "z.JPG"]


def test_dicom_slide_counts_once(shared_data):
    assert len(find_inputs([shared_data / "slides/CMU-1-Small-Region-dicom"])) == 1


def test_empty_directory_raises(tmp_path):
    with pytest.raises(fp.InputError, match="no images"):
        find_inputs([tmp_path])
