import re
from pathlib import Path

import pandas as pd
import PIL.Image

import napari_fuzzy_pathology as fp

ROOT = Path(__file__).parents[1]


def test_count_nuclei(run_examples):
    names = run_examples("docs/count-nuclei.md")
    assert len(pd.read_csv("nuclei.csv")) == len(names["nuclei"].table) > 50
    assert names["later"].model == names["nuclei"].model


def test_map_a_slide(run_examples, write_slide, tissue):
    write_slide("slide.tif", tissue)
    assert run_examples("docs/map-a-slide.md")["groups"].membership.shape == (3, 32, 32)


def test_train(run_examples):
    assert run_examples("docs/train.md")["result"].classes == ["stroma", "glands"]
    assert fp.load_head("colon.safetensors").tile_scale.micrometres == 8


def test_score_a_marker(run_examples):
    names = run_examples("docs/score-a-marker.md")
    assert 20 < names["stricter"].percent_positive < names["cells"].percent_positive < 90


def test_count_cell_types(run_examples):
    regions = run_examples("docs/count-cell-types.md")["regions"]
    assert regions.loc["epithelium", "gland_count"] > 3 * regions.loc["stroma", "gland_count"]


def test_compare_a_cohort(run_examples, smear):
    Path("images").mkdir()
    for name, picture in (("a", smear[:150]), ("b", smear[150:])):
        PIL.Image.fromarray(picture).save(f"images/{name}.png")
    Path("samples.csv").write_text("image,group\na,treated\nb,control\n")
    nuclei = run_examples("docs/compare-a-cohort.md")["nuclei"]
    assert (set(nuclei["image"]), nuclei["touches_edge"].any()) == ({"a.png", "b.png"}, False)
    assert "treated" in Path("results/report.html").read_text("utf-8")


def test_save_and_resume(run_examples, smear):
    Path("images").mkdir()
    PIL.Image.fromarray(smear).save("images/smear.png")
    larger = run_examples("docs/save-and-resume.md")["larger"]
    assert pd.read_csv("results/summary.csv")["nuclei"].tolist() == [len(larger.table)]


def test_cohorts(run_examples, smear):
    Path("images").mkdir()
    PIL.Image.fromarray(smear).save("images/a.png")
    assert run_examples("docs/cohorts.md")["report"].done == ["a.png"]


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs/reference.md").read_text("utf-8")
    assert [name for name in fp.__all__ if not re.search(rf"`{name}\b", reference)] == []


def test_links_lead_somewhere():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
    links = [
        (p, link)
        for p in pages
        for link in re.findall(r"\]\((?!http)([^)#]+)", p.read_text("utf-8"))
    ]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []
