import sys
from typing import ClassVar

import cloudpickle
import numpy as np
import pandas as pd
import PIL.Image
import pytest

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.pipeline.jobs import Job, Output


@pytest.fixture
def images(tmp_path, smear):
    """A directory of three small smears whose names must not collide."""
    directory = tmp_path / "données brutes"
    for index, name in enumerate(("a.png", "a.tif", "other/a.png")):
        (directory / name).parent.mkdir(exist_ok=True)
        PIL.Image.fromarray(smear[:, 80 * index :][:, :240]).save(directory / name)
    return directory


class CountingJob(Job):
    """Finds as many nuclei as the first pixel says. If the second is 255, it runs ``fault``."""

    command: ClassVar[str] = "segment"

    factor: int = 1
    fault: str = "raise ValueError('faulty')"

    def count_nuclei(self, image):
        return int(image.read()[0, 0, 0])

    def run(self, context, progress):
        count, name = self.count_nuclei(context.image), context.name  # noqa: F841
        rows = "1,9.0,False\n" * count * self.factor
        (context.staging / "nuclei.csv").write_text("label,area_px2,touches_edge\n" + rows)
        if context.image.shape == (2, 2) and context.image.read()[0, 1, 0] == 255:
            exec(self.fault)
        return Output({"nuclei": count * self.factor})


@pytest.fixture
def counting_job():
    # A worker cannot import the tests, so the class is pickled by value.
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    return CountingJob


@pytest.fixture
def write_image(tmp_path):
    """Write an image in which `CountingJob` finds ``count`` nuclei."""

    def write(name, count, is_faulty=False):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.fromarray(np.array([[count, 255 * is_faulty]] * 2, np.uint8)).save(path, "PNG")
        return path

    return write


@pytest.fixture
def read_summary(tmp_path):
    return lambda out="out": pd.read_csv(tmp_path / out / "summary.csv", index_col="input")


@pytest.fixture
def run(tmp_path, counting_job, read_summary):
    """Run in this process, within ``tmp_path``. The report gains ``summary`` and ``counts``."""

    def run(*inputs, job=None, out="out", **options):
        paths, options = (
            [tmp_path / p for p in inputs],
            {"report": False, "isolated": False} | options,
        )
        report = fp.run_cohort(job or counting_job(), paths, tmp_path / out, **options)
        report.summary = read_summary(out)
        report.counts = report.summary.reindex(columns=["nuclei"])["nuclei"].dropna().to_dict()
        return report

    return run


@pytest.fixture(scope="session")
def read_files():
    return lambda root: {
        p.relative_to(root): p.read_bytes() for p in root.rglob("*") if p.is_file()
    }


@pytest.fixture
def write_section(tmp_path, tissue):
    """Write the ``index``-th of several different crops of an immunostain."""

    def write(name, index=0, size=128):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.fromarray(tissue[70 * index :, 300:][:size, :size]).save(path)
        return path

    return write
