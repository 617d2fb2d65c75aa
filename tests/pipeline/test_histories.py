"""Whatever happened before, a run ends with the summary that the final state implies."""

import itertools
import random
import shutil
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.pipeline.jobs import Output

NAMES = [f"{directory}{name}.png" for directory in ("", "x/", "x/y/", "z/") for name in "abc"]


class Killed(BaseException):
    pass


def kill_at_write(number, patch):
    """As for a killed process, no file is renamed or removed from some moment on."""
    writes, lock = itertools.count(), threading.Lock()

    def wrap_write(write):
        def call(*arguments, **options):
            with lock:
                if next(writes) >= number:
                    raise Killed
            return write(*arguments, **options)

        return call

    for name in ("replace", "rename", "unlink", "rmdir"):
        patch.setattr(Path, name, wrap_write(getattr(Path, name)))


@pytest.mark.parametrize("seed", range(8))
def test_file_history_ends_as_fresh_run(
    seed, run, write_image, counting_job, tmp_path, monkeypatch
):
    rng, root = random.Random(seed), tmp_path / "in"

    class Mapping(counting_job):
        command = "heatmap"

        def run(self, context, progress):
            return Output({"share": self.count_nuclei(context.image) / 10})

    def choose_file():
        return rng.choice(sorted(set(root.rglob("*.png")) - {anchor}) or [write()])

    def write():
        return write_image(
            f"in/{rng.choice(NAMES)}", rng.randint(1, 6), is_faulty=rng.random() < 0.15
        )

    def rename():
        (target := root / rng.choice(NAMES)).parent.mkdir(parents=True, exist_ok=True)
        choose_file().replace(target)

    def move_directory():
        old, new = (root / name for name in rng.sample(["x", "z"], 2))
        shutil.rmtree(new, ignore_errors=True)
        if old.exists():
            old.rename(new)

    def rerun():
        file = choose_file()
        job = rng.choice([counting_job(), counting_job(), counting_job(factor=2), Mapping()])
        with monkeypatch.context() as patch, suppress(Killed):
            if rng.random() < 0.4:
                kill_at_write(rng.randrange(20), patch)
            run(rng.choice([root, root, file, file.parent]), job=job)

    anchor = write_image("in/anchor.png", 7)
    steps = [write, write, rename, rename, move_directory, rerun, rerun, rerun]
    steps += [lambda: choose_file().unlink(), lambda: choose_file().write_text("no picture")]
    for step in [write] * 5 + rng.choices(steps, k=40):
        step()
    ends = [
        [run("in", job=job, out=out) for job in (Mapping(), counting_job())][-1].summary
        for out in ("out", "fresh")
    ]
    pd.testing.assert_frame_equal(*ends)


@pytest.mark.parametrize("seed", range(4))
def test_edit_history_ends_with_implied_summary(seed, run, write_section, read_summary, tmp_path):
    """The model holds, for each image's content, the detected nuclei that its last save deleted.

    A viewer deletes nuclei from what it opened, which may be long out of date when it saves.
    """
    rng, study = random.Random(seed), tmp_path / "study0"
    contents, deleted, viewers, detected = {}, {}, [], {}
    options = {"pixel_size": 0.5, "min_area": None, "marker": None, "thresholds": None}

    def rerun():
        job = fp.SegmentJob(diameter=16, **options)
        assert not run(study / "in", job=job, out=study / "out").failed

    def replace_image():
        name = rng.choice([*contents, *(n for n in NAMES[:4] if len(contents) < 3)])
        contents[name] = index = rng.choice([n for n in range(5) if n not in contents.values()])
        image = fp.read_image(write_section(study / "in" / name, index, size=96))
        detected[index] = fp.find_nuclei(image, 16), image

    def rename_image():
        old, new = rng.choice(sorted(contents)), rng.choice(NAMES[:4])
        (study / "in" / new).parent.mkdir(exist_ok=True)
        (study / "in" / old).replace(study / "in" / new)
        contents[new] = contents.pop(old)

    def move_study():
        nonlocal study
        study = study.rename(tmp_path / f"study{int(study.name[5:]) + 1}")
        viewers.clear()

    def change_settings():
        choices = [{"pixel_size": size} for size in (0.25, 0.5)]
        choices += [{"min_area": area} for area in (None, 10, 30)]
        choices += [{"marker": "dab", "thresholds": level} for level in (None, 0.4)]
        options.update(rng.choice(choices))
        rerun()

    def open_viewer():
        rerun()
        name = rng.choice(sorted(contents))
        viewers.append(
            (
                fp.open_results(study / "out" / name),
                contents[name],
                {*deleted.get(contents[name], ())},
            )
        )

    def edit_and_save():
        if not viewers:
            open_viewer()
        results, index, labels = viewers.pop(rng.randrange(len(viewers)))
        visible = results.nuclei.table["label"]
        labels = labels | {*rng.sample([*visible], min(2, len(visible)))}
        nuclei = results.nuclei.only(~visible.isin(labels).to_numpy())
        viewers.append(
            (fp.save_work(results.folder, replace(results, nuclei=nuclei)), index, labels)
        )
        deleted[index] = labels

    steps = [replace_image, rename_image, move_study, change_settings, rerun, open_viewer]
    for step in [replace_image] * 3 + rng.choices([*steps, *[edit_and_save] * 3], k=30):
        step()
    rerun()
    summary, size = read_summary(study / "out"), options["pixel_size"]
    assert deleted
    assert summary["status"].to_dict() == dict.fromkeys(contents, "done")
    for name, index in contents.items():
        nuclei, image = detected[index]
        labels = np.where(np.isin(nuclei.labels, [*deleted.get(index, ())]), 0, nuclei.labels)
        expected = fp.remeasure(nuclei, labels, image, pixel_size=size)
        expected, row = fp.filter_nuclei(expected, min_area=options["min_area"]), summary.loc[name]
        assert (row["nuclei"], row["pixel_size_um"]) == (len(expected.table), size)
        assert row["nuclear_area_um2"] == pytest.approx(expected.table["area_um2"].sum())
        assert pd.notna(row.get("corrected")) == (index in deleted)
        if options["marker"] and len(expected.table):
            cells = fp.score_marker(expected, image, thresholds=options["thresholds"])
            assert row["h_score"] == pytest.approx(cells.h_score)
