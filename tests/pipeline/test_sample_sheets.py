from pathlib import Path

import pandas as pd
import pytest

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.pipeline.sample_sheets import Sample, SampleSheet

NAMES = ["a.png", "day 1/b.tif", "c.ome.tiff", "control/1.png", "treated/1.png", "v1.2.svs"]
SAMPLES = {name: Sample(name, Path("/data/images", name)) for name in NAMES} | {
    f"d.czi/{scene}": Sample("d.czi", Path("/data/images/d.czi")) for scene in ("left", "right")
}


@pytest.fixture
def write_sheet(tmp_path):
    def write(text):
        (tmp_path / "sheet.csv").write_text(text, "utf-8")
        return tmp_path / "sheet.csv"

    return write


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("A.PNG", ["a.png"]),
        ("b", ["day 1/b.tif"]),
        ("day 1\\b.tif", ["day 1/b.tif"]),
        ("c", ["c.ome.tiff"]),
        ("v1.2", ["v1.2.svs"]),
        ("control/1", ["control/1.png"]),
        ("./images/treated/1.png", ["treated/1.png"]),
        ("C:\\scans\\control\\1.png", ["control/1.png"]),
        ("d", ["d.czi/left", "d.czi/right"]),
        ("d.czi/Left", ["d.czi/left"]),
        ("other/1.png", []),
        ("a.tif", []),
        ("v1", []),
        ("", []),
    ],
)
def test_row_matches_one_image(write_sheet, value, expected):
    matching = SampleSheet.from_csv(write_sheet(f"image,group\n{value},x\n")).match(SAMPLES)
    assert ([*matching.lines], len(matching.unmatched)) == (expected, int(not expected))
    assert not matching.conflicts


def test_scene_row_overrides_file_row(write_sheet):
    sheet = SampleSheet.from_csv(write_sheet("image,group\nd.czi/left,x\nd.czi,y\n"))
    assert sheet.match(SAMPLES) == ({"d.czi/left": 2, "d.czi/right": 3}, [], [])


def test_image_column_is_the_one_that_matches(write_sheet):
    sheet = SampleSheet.from_csv(write_sheet("Name\n\nName;Slide ID;Condition\nAnn;a;X\nBo;b;x\n"))
    assert sheet.match(SAMPLES).lines == {"a.png": 4, "day 1/b.tif": 5}
    assert [row["group"] for row in sheet.rows.values()] == ["x", "x"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,group\n1,x\n", r"Line 2 .* matches control/1.png and treated/1.png"),
        ("image,group\ncontrol/1,x\ncontrol/1.png,y\n", r"Lines 2 and 3 .* for control/1.png"),
        ("patient,group\np,x\n", "needs a header with the columns image"),
        ("image,group\n", "no rows"),
    ],
)
def test_invalid_sheet_stops_run_before_any_input(
    run, write_image, write_sheet, tmp_path, text, message
):
    for name in ("control", "treated"):
        write_image(f"in/{name}/1.png", 1)
    with pytest.raises(fp.InputError, match=message):
        run("in", samples=write_sheet(text))
    assert not [*tmp_path.glob("out/**/segment.json")]
    assert "group" not in run("in").summary


def test_unmatched_row_is_logged_before_any_input(run, write_image, write_sheet, caplog):
    write_image("in/1.png", 1)
    logged = {}
    sheet = write_sheet("image,group\n1,x\n2,y\n")
    report = run("in", samples=sheet, progress=lambda step, _: logged.setdefault(step, caplog.text))
    assert "Line 3 of the sample sheet, '2', matches no input." in logged["1.png: Reading"]
    assert report.notes == ["1 rows of the sample sheet match no input."]


def test_all_columns_reach_summary_and_later_runs(run, write_image, write_sheet, tmp_path):
    write_image("in/1.png", 1)
    sheet = write_sheet(
        'patient,slide,Condition,status,"dose, mg",,note\n007,1,A,alive,-2.5,x,=1+1\n'
    )
    run("in", samples=sheet)
    write_image("in/2.png", 2)
    run("in", report=True)
    table = pd.read_csv(tmp_path / "out/summary.csv", dtype=str, keep_default_na=False)
    expected = {"patient": "007", "slide": "1", "Condition": "A", "group": "A", "status": "done"}
    expected |= {"sample_status": "alive", "dose, mg": "-2.5", "column_6": "x", "note": "'=1+1"}
    assert table.loc[0, [*expected]].to_dict() == expected
    assert table.loc[1, ["patient", "group", "nuclei"]].tolist() == ["", "", "2"]
