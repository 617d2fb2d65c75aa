import gzip
import json
import re
from functools import partial
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import PIL.Image
import pytest

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.pipeline.report import flag_images
from napari_fuzzy_pathology.results.tables import write_table

NAMES = "=a.png", "b & $c$ 'é图.png"
run_in_process = partial(fp.run_cohort, isolated=False)


@pytest.fixture(scope="module")
def study(tmp_path_factory, tissue):
    directory = tmp_path_factory.mktemp("study")
    for item in ("in", "regions"):
        (directory / item).mkdir()
    ring = [[0, 0], [128, 0], [128, 256], [0, 256], [0, 0]]
    left = {"geometry": {"type": "Polygon", "coordinates": [ring]}, "properties": {"name": "-<i>"}}
    for number, name in enumerate(NAMES):
        PIL.Image.fromarray(tissue[256 * number :, :256][:256]).save(directory / "in" / name)
        (directory / "regions" / name).with_suffix(".geojson").write_text(json.dumps(left))
    (directory / "sheet.csv").write_text("Image;Group\n=a;<script>x</script>\nlost.png;b\n")
    job = fp.SegmentJob(
        pixel_size=0.5, min_area=10, marker="dab", nucleus_groups=2, regions=directory / "regions"
    )
    report = run_in_process(
        job, [directory / "in"], directory / "out", samples=directory / "sheet.csv"
    )
    assert not report.failed
    return directory, job


def test_summary_agrees_with_pooled_table(study):
    out = study[0] / "out"
    pooled, summary = pd.read_parquet(out / "all-nuclei.parquet"), pd.read_csv(out / "summary.csv")
    assert pooled["image"].unique().tolist() == [*NAMES]
    assert set(pooled["region"]) == {"-<i>", "outside"}
    assert pooled["area_um2"].min() >= 10
    everything, intact = pooled.groupby("image"), pooled[~pooled["touches_edge"]].groupby("image")
    expected = {
        "nuclei": everything.size(),
        "mean_nucleus_area_um2": intact["area_um2"].mean(),
        "median_nucleus_area_um2": intact["area_um2"].median(),
        "cv_nucleus_area": intact["area_um2"].std() / intact["area_um2"].mean(),
        "nuclei_per_mm2": everything.size() / summary["tissue_area_um2"].to_numpy() * 1e6,
        "percent_positive": 100 * everything["positive"].mean(),
        "h_score": 100 * everything["grade"].mean(),
        "percent_class_group 1": everything["class"].agg(lambda c: 100 * (c == "group 1").mean()),
    }
    for column, values in expected.items():
        np.testing.assert_allclose(summary[column], values, rtol=1e-4, err_msg=column)
    assert pd.read_csv(out / "all-nuclei.csv")["image"][0] == "'=a.png"
    in_region = pooled[pooled["region"] != "outside"].groupby("image").size()
    assert pd.read_csv(out / "all-regions.csv")["nuclei"].tolist() == in_region.tolist()


def test_page_is_self_contained_and_escapes_names(study):
    page = (study[0] / "out/report.html").read_text("utf-8")
    assert not re.search(r'<script|<i>|(src|href)="(?!data:|#)', page)
    assert "b &amp; $c$ &#39;é图.png" in page
    assert "Line 3 of the sample sheet, &#39;lost.png&#39;, matches no input." in page
    assert page.count("data:image/jpeg") == 2
    figures = {p.stem: ElementTree.parse(p) for p in (study[0] / "out/report-figures").iterdir()}
    assert figures.keys() == {"nucleus-area_um2", "scores", "groups"}
    assert NAMES[1] in figures["scores"].getroot().itertext()


def test_changed_regions_redo_only_their_image(study, monkeypatch):
    directory, job = study
    file = directory / "regions/=a.geojson"
    file.write_text(file.read_text() + "\n")
    monkeypatch.setattr("napari_fuzzy_pathology.pipeline.summary._MAX_SPREADSHEET_ROWS", 10)
    report = run_in_process(job, [directory / "in"], directory / "out")
    assert (report.done, report.already_done) == ([NAMES[0]], [NAMES[1]])
    assert not (directory / "out/all-nuclei.csv").exists()
    monkeypatch.undo()
    fp.write_report(directory / "out", directory / "sheet.csv")


def test_outliers_are_flagged_within_group():
    sizes = [30, 31, 29, 32, 30, 60, 60, 61, 59, 62, 60]
    summary = pd.DataFrame(
        {"median_nucleus_area_um2": sizes, "group": [*"aaaaaabbbbb"], "error": ""}
    )
    flags = flag_images(summary.assign(nuclei=[5] + [100] * 10))
    assert {n: item for n, item in enumerate(flags) if item} == {
        0: ["Fewer than 20 nuclei."],
        5: ["Unusually high nucleus size."],
    }


def test_density_is_per_field_in_smear_and_per_tissue_in_section(tmp_path, smear, tissue):
    for name, pixels in (("a.png", smear), ("b.png", tissue[:300, :400])):
        padded = np.full((600, 400, 3), smear[0, 0] if name == "a.png" else 245, np.uint8)
        padded[:300] = pixels
        PIL.Image.fromarray(padded).save(tmp_path / name)
    run_in_process(fp.SegmentJob(diameter=20), sorted(tmp_path.iterdir()), tmp_path / "out")
    areas = pd.read_csv(tmp_path / "out/summary.csv")["tissue_area_px2"] / (600 * 400)
    assert areas.tolist() == [1, pytest.approx(0.5, abs=0.05)]


def test_page_has_no_absolute_path(run, write_section, study, tmp_path):
    write_section("Jane Doe/in/a.png")
    (tmp_path / "Jane Doe/in/b.png").write_bytes(b"not a PNG file")
    write_section("Jane Doe/in/without regions.png", 1)
    regions = (study[0] / "regions").copy(tmp_path / "Jane Doe/our regions")
    for name in "ab":
        (regions / "=a.geojson").copy(regions / f"{name}.geojson")
    (sheet := tmp_path / "sheet.csv").write_text("image,group\nC:\\Users\\Jane Doe\\c.png,x\n")
    report = run("Jane Doe/in", job=fp.SegmentJob(regions=regions), samples=sheet, report=True)
    assert str(regions) in report.failed["without regions.png"]
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert "save them as without regions.png.geojson" in page
    assert not [text for text in (tmp_path.name, "Jane", "Doe") if text in page]


def test_tables_have_significant_digits(tmp_path):
    values = [15 / 4e6, 1 / 3, 1e6 / 3, 0, np.nan, -2e-30 / 3]
    write_table(tmp_path / "a.csv", pd.DataFrame({"value": values, "nullable": pd.array(values)}))
    expected = [3.75e-06, 0.33333333, 333333.33333, 0, np.nan, -6.6666667e-31]
    table = pd.read_csv(tmp_path / "a.csv", skip_blank_lines=False)
    np.testing.assert_allclose(table.T, [expected] * 2, rtol=1e-12)


def test_annotations_of_one_class_get_a_pooled_row(run, write_section, tmp_path):
    write_section("in/a.png")
    features = [
        {
            "geometry": {"type": "Polygon", "coordinates": [[[0, 0], *corners, [0, 0]]]},
            "properties": {"classification": {"name": "Tumor"}},
        }
        for corners in ([[128, 0], [128, 80], [0, 80]], [[128, 0], [128, 128], [0, 128]])
    ]
    (tmp_path / "regions").mkdir()
    (tmp_path / "regions/a.geojson.gz").write_bytes(gzip.compress(json.dumps(features).encode()))
    job = fp.SegmentJob(diameter=16, regions=tmp_path / "regions")
    count = run("in", job=job, report=True).counts["a.png"]
    assert pd.read_csv(tmp_path / "out/all-regions.csv")["nuclei"].sum() > count
    (row,) = pd.read_csv(tmp_path / "out/all-region-classes.csv").itertuples()
    assert (row.image, row.region, row.nuclei, row.area_px2) == ("a.png", "Tumor", count, 128**2)
