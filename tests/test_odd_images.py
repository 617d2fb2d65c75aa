"""Images that are tiny, plain or broken get a sound result or one clear sentence."""

import subprocess
import sys
from contextlib import suppress

import numpy as np
import PIL.Image
import pytest
import tifffile

import napari_fuzzy_pathology as fp

SHAPES = (1, 1), (1, 300), (7, 9), (60, 50), (230, 230)
FILLS = {
    "black": lambda shape: np.zeros(shape),
    "purple": lambda shape: np.broadcast_to([120, 40, 160], shape),
    "two colours": lambda shape: np.where(np.indices(shape)[1] % 8 < 4, [120, 40, 160], 240),
}


@pytest.fixture(scope="module")
def odd_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("odd")
    for name, fill in FILLS.items():
        for height, width in SHAPES:
            pixels = fill((height, width, 3)).astype(np.uint8)
            PIL.Image.fromarray(pixels).save(folder / f"{name} {height}x{width}.png")
    tifffile.imwrite(folder / "nan.tif", np.full((40, 40), np.nan, np.float32))
    return folder


@pytest.mark.usefixtures("weights_file")
@pytest.mark.parametrize("job", [fp.SegmentJob(), fp.HeatmapJob(), fp.HeatmapJob(n_clusters=3)])
def test_a_command_names_the_cause_or_succeeds(odd_files, tmp_path, job):
    report = fp.run_cohort(job, [odd_files], tmp_path)
    assert "NaN" in report.failed["nan.tif"]
    assert [cause for cause in report.failed.values() if "unexpected" in cause] == []
    assert "two colours 230x230.png" in report.done or "groups" in str(report.failed)


@pytest.mark.parametrize("method", ["fcm", "fcmgwo"])
def test_memberships_stay_sound(odd_files, method):
    sums = []
    for path in odd_files.glob("*.png"):
        with suppress(fp.InputError):
            sums.append(fp.segment(fp.read_image(path), method, n_clusters=4).membership.sum(0))
    assert len(sums) == len(FILLS) * (len(SHAPES) - 1)
    np.testing.assert_allclose(np.concatenate(sums, axis=None), 1, atol=1e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_false_headers_are_refused_under_a_cap_on_memory_and_time(smear, tmp_path):
    for side, compression in ((2**31, None), (200_000, "zlib"), (60_000, None)):
        path = tmp_path / f"{side}.tif"
        tifffile.imwrite(path, smear, compression=compression, metadata=None)
        with tifffile.TiffFile(path, mode="r+") as file:
            for tag in ("ImageWidth", "ImageLength"):
                file.pages[0].tags[tag].overwrite(side, dtype=4)
    script = """
import pathlib, resource, sys
import napari_fuzzy_pathology as fp
read_image, held = fp.read_image, int(open("/proc/self/statm").read().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (held * resource.getpagesize() + 2**29,) * 2)
for path in pathlib.Path(sys.argv[1]).iterdir():
    try:
        read_image(path)
    except fp.InputError as error:
        print(error)
"""
    said = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True, timeout=60)
    assert ["limit" in line or "ends before" in line for line in said.splitlines()] == [True] * 3
