import errno
import os
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import tifffile

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology import storage
from napari_fuzzy_pathology.image.readers.companions import files_of
from napari_fuzzy_pathology.pipeline import updating

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")


run_in_process = partial(fp.run_cohort, isolated=False)


def count_pooled(out):
    return pd.read_parquet(out / "all-nuclei.parquet").groupby("image").size().to_dict()


def test_renamed_file_keeps_results_and_deleted_file_is_archived(run, write_image, tmp_path):
    first, second, _ = (write_image(f"in/{n}.png", n) for n in (1, 2, 3))
    run("in")
    first.rename(tmp_path / "in/one.png")
    second.unlink()
    report = run("in", report=True)
    assert report.counts == count_pooled(tmp_path / "out") == {"3.png": 3, "one.png": 1}
    assert (report.done, report.set_aside) == ([], ["2.png"])
    assert report.summary["source"]["one.png"] == str(tmp_path / "in/one.png")
    assert {p.name for p in (tmp_path / "out").glob("*.png")} == {"3.png", "one.png"}
    assert "2.png" not in (tmp_path / "out/report.html").read_text("utf-8")
    assert len([*tmp_path.glob("out/earlier-results/*/2.png/nuclei.csv")]) == 1


def test_mutually_linked_directories_count_once(run, write_image, tmp_path):
    for count, name in enumerate(("a/1.png", "a/2.png", "b/3.png"), 1):
        write_image(f"in/{name}", count)
    (tmp_path / "in/a/to b").symlink_to(tmp_path / "in/b")
    (tmp_path / "in/b/to a").symlink_to(tmp_path / "in/a")
    expected = {"a/1.png": 1, "a/2.png": 2, "b/3.png": 3}
    assert run("in").counts == expected
    assert run("in/a", "in/b", out="both").counts == {"1.png": 1, "2.png": 2, "3.png": 3}
    assert run("in/b/to a", out="other").counts == {"1.png": 1, "2.png": 2, "to b/3.png": 3}


def test_equal_file_names_get_separate_results(run, write_image, tmp_path):
    sources = [str(write_image("a/1.jpg", 1)), str(write_image("b/1.jpg", 2))]
    run("a")
    report = run("b")
    assert report.counts == {"1.jpg": 1, "b/1.jpg": 2}
    assert report.summary["source"].tolist() == sources
    assert run("a").already_done == ["1.jpg"]
    assert run("b/1.jpg").already_done == ["b/1.jpg"]
    report = run("a", "b")
    assert (report.done, report.counts) == ([], {"a/1.jpg": 1, "b/1.jpg": 2})
    assert not (tmp_path / "out/earlier-results").exists()


@linux_only
def test_names_differ_by_more_than_case(run, write_image):
    write_image("in/A.png", 1)
    write_image("in/a.png", 2)
    write_image("in/Earlier-results/b.png", 3)
    expected = {"A.png": 1, "a (2).png": 2, "in/Earlier-results/b.png": 3}
    assert run("in").counts == run("in/a.png").counts == expected


def test_mistyped_path_or_unplugged_drive_moves_nothing(
    read_files, run, write_image, counting_job, tmp_path
):
    write_image("drive/in/1.png", 1)
    write_image("other/1.png", 2)
    run("drive/in", report=True)
    before = read_files(tmp_path / "out")
    for typo in ("drive/inn", "driv/in/1.png"):
        assert len(run(typo, job=counting_job(factor=2)).failed) == 1
    (tmp_path / "drive").rename(tmp_path / "unplugged")
    assert run("drive/in").failed
    assert read_files(tmp_path / "out") == before

    (tmp_path / "drive").mkdir()  # A mount point stays.
    report = run("other", "drive", "drive/in/1.png")
    assert report.summary["status"].to_dict() == {"1.png": "missing", "other/1.png": "done"}
    assert (report.counts["1.png"], report.set_aside) == (1, [])
    (tmp_path / "unplugged/in").rename(tmp_path / "drive/in")
    report = run("drive/in")
    assert (report.already_done, set(report.summary["status"])) == (["1.png"], {"done"})


def test_unplugged_nested_drive_is_missing(run, write_image, tmp_path, monkeypatch):
    write_image("in/1.png", 1)
    on_drive = write_image("in/usb/2.png", 2)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "is_mount", lambda path: path.name == "usb")
        run("in")
    on_drive.unlink()
    assert run("in").summary["status"].tolist() == ["done", "missing"]
    shutil.rmtree(tmp_path / "out/usb")
    assert run("in").counts == {"1.png": 1}


def test_moved_or_copied_study_is_not_redone(run, write_image, tmp_path):
    write_image("study/in/1.png", 1)
    run("study/in", out="study/out")
    shutil.copytree(tmp_path / "study", tmp_path / "copy")
    (tmp_path / "study/in").rename(tmp_path / "archive")
    for directory, out in (("archive", "study/out"), ("copy/in", "copy/out")):
        report = run(directory, out=out)
        assert report.already_done == ["1.png"]
        assert report.summary["source"].tolist() == [str(tmp_path / directory / "1.png")]


def test_edited_file_is_outdated_even_if_not_named(run, write_image, tmp_path):
    edited, _ = write_image("in/1.png", 1), write_image("in/2.png", 2)
    run("in", report=True)
    before = edited.stat()
    write_image("in/1.png", 3)
    os.utime(edited, ns=(before.st_atime_ns, before.st_mtime_ns))
    report = run("in/2.png")
    assert (report.counts, report.summary["status"]["1.png"]) == ({"2.png": 2}, "outdated")
    assert not [*tmp_path.glob("out/all-*"), *tmp_path.glob("out/report.html")]
    assert run("in").counts == {"1.png": 3, "2.png": 2}


def test_failed_heatmap_retains_counts(run, write_image, counting_job, tmp_path):
    class Mapping(counting_job):
        command = "heatmap"

        def run(self, *_):
            raise fp.InputError("It is too small.")

    write_image("in/1.png", 4)
    run("in")
    report = run("in", job=Mapping(), report=True)
    assert report.counts == count_pooled(tmp_path / "out") == {"1.png": 4}
    assert report.summary.iloc[0][:2].tolist() == ["failed", "heatmap: It is too small."]


def test_rerun_reads_no_file_and_retains_report(run, write_image, monkeypatch):
    write_image("in/1.png", 1)
    run("in", report=True)
    monkeypatch.setattr(storage, "_digest", None)
    monkeypatch.setattr(updating, "render_report", None)
    assert run("in", report=True).already_done == ["1.png"]


def test_concurrent_command_is_refused(run, write_image, tmp_path, monkeypatch):
    monkeypatch.setattr("napari_fuzzy_pathology.pipeline.store._LOCK_TIMEOUT", 0)
    write_image("in/1.png", 1)
    refused = []

    def start_second_command(step, fraction):
        if step == "1.png: Done":
            for command in (lambda: run("in"), lambda: fp.write_report(tmp_path / "out")):
                with pytest.raises(fp.InputError, match="Another run") as error:
                    command()
                refused.append(error)

    assert run("in", progress=start_second_command).counts == {"1.png": 1}
    assert len(refused) == 2


@linux_only
def test_non_utf8_names_are_analysed(tmp_path, smear):
    directory, out = (tmp_path / os.fsdecode(name) for name in (b"donn\xe9es", b"r\xe9sultats"))
    directory.mkdir()
    PIL.Image.fromarray(smear).save(directory / os.fsdecode(b"caf\xe9.png"))
    (broken := directory / os.fsdecode(b"\xff.tif")).write_text("no picture")
    for job in (fp.SegmentJob(diameter=24), fp.HeatmapJob(pixel_size=0.5)):
        report = run_in_process(job, [directory], out)
        assert (report.done, [*report.failed]) == (["caf%E9.png"], ["%FF.tif"])
        "".join(report.sentences()).encode()
    broken.unlink()
    assert run_in_process(job, [directory], out).already_done == ["caf%E9.png"]
    assert pd.read_csv(out / "summary.csv")["status"].tolist() == ["done"]
    opened = fp.open_results(out)
    assert opened.image.shape == opened.heatmap.tiles.image_shape == smear.shape[:2]


def test_locked_summary_is_named_and_nothing_is_redone(run, write_image, monkeypatch):
    replace_file = Path.replace

    def as_on_windows(path, target):
        if Path(target).name == "summary.csv":
            raise PermissionError(errno.EACCES, "Access is denied", str(path))
        return replace_file(path, target)

    write_image("in/1.png", 1)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", as_on_windows)
        with pytest.raises(PermissionError, match=r"Excel.*summary\.csv"):
            run("in")
    assert run("in").already_done == ["1.png"]


@pytest.mark.parametrize(
    "job",
    [
        fp.SegmentJob(diameter=24, fit_together=True),
        fp.HeatmapJob(n_clusters=2, pixel_size=0.5, fit_together=True),
    ],
    ids=["segment", "heatmap"],
)
def test_retry_reuses_fit_and_larger_cohort_refits(run, tmp_path, tissue, job):
    def save(name, top):
        PIL.Image.fromarray(tissue[top:, :96][:96]).save(tmp_path / "in" / name)

    (tmp_path / "in").mkdir()
    save("a.png", 0)
    save("b.png", 100)
    (tmp_path / "in/c.png").touch()
    assert [*run("in", job=job).failed] == ["c.png"]
    save("c.png", 200)
    report = run("in/c.png", job=job)
    assert (report.done, report.set_aside) == (["c.png"], [])
    assert (
        report.summary[f"{job.command}_settings"].tolist()[1:] == [report.summary.iloc[0, -1]] * 2
    )
    assert not run("in", job=job).done
    save("d.png", 300)
    assert len(run("in", job=job).done) == 4


def write_ome_set(directory, values, companion):
    """Write a file for each depth, as Bio-Formats does."""
    names = [f"z{z}.ome.tif" for z in range(len(values))]
    head = '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{}">'
    planes = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{name}">urn:uuid:{z}</UUID></TiffData>'
        for z, name in enumerate(names)
    )
    image = (
        '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint8" SizeX="8" '
        f'SizeY="8" SizeZ="{len(values)}" SizeC="1" SizeT="1">'
        f'<Channel ID="Channel:0:0" SamplesPerPixel="1"/>{planes}</Pixels></Image></OME>'
    )
    directory.mkdir(exist_ok=True)
    if companion:
        (directory / "z.companion.ome").write_text(head.format("all") + image)
        image = '<BinaryOnly MetadataFile="z.companion.ome" UUID="urn:uuid:all"/></OME>'
    for z, name in enumerate(names):
        pixels = np.full((8, 8), values[z], np.uint8)
        tifffile.imwrite(
            directory / name, pixels, description=head.format(z) + image, metadata=None
        )


@pytest.mark.parametrize("companion", [False, True])
def test_multi_file_ome_tiff_is_one_input(run, counting_job, tmp_path, companion):
    class Summing(counting_job):
        def count_nuclei(self, image):
            return sum(int(plane.values()[0, 0, 0]) for plane in image.planes)

    write_ome_set(tmp_path / "in", [1, 2, 4, 8], companion)
    assert run("in", job=Summing()).counts == {"z0.ome.tif": 15}
    assert run("in/z2.ome.tif", "in/z1.ome.tif", job=Summing()).already_done == ["z0.ome.tif"]
    write_ome_set(tmp_path / "new", [1, 2, 4, 16], companion)
    (tmp_path / "in/z3.ome.tif").unlink()
    assert run("in", job=Summing()).summary["status"].tolist() == ["damaged"]
    (tmp_path / "new/z3.ome.tif").rename(tmp_path / "in/z3.ome.tif")
    assert run("in", job=Summing()).counts == {"z0.ome.tif": 23}


@pytest.mark.parametrize(("index", "part"), [("s.mrxs", "s/Data0000.dat"), ("s.vms", "s(1,0).jpg")])
def test_fingerprint_covers_indexed_files(tmp_path, index, part):
    (tmp_path / index).write_text("ImageFile(1,0)=s(1,0).jpg\r\n")
    (tmp_path / part).parent.mkdir(exist_ok=True)
    fingerprints = set()
    for pixels in ("1", "2"):
        (tmp_path / part).write_text(pixels)
        fingerprints.add(storage.fingerprint(*files_of(tmp_path / index)))
    assert len(fingerprints) == 2


def test_repaired_dicom_level_is_redone(run, counting_job, shared_data, tmp_path):
    class Measuring(counting_job):
        def count_nuclei(self, image):
            return image.shape[0]

    directory = shutil.copytree(shared_data / "slides/CMU-1-Small-Region-dicom", tmp_path / "in")
    files = sorted(directory.iterdir())
    level = max(files, key=lambda file: file.stat().st_size)
    intact = level.read_bytes()
    level.chmod(0o644)
    level.write_bytes(intact[:100])
    assert level.name in run("in", job=Measuring()).failed
    level.write_bytes(intact)
    report = run(files[-1], files[-2], job=Measuring())
    assert report.counts == {files[0].name: fp.read_image(level).shape[0]}
    assert report.summary["status"].tolist() == ["done"]
