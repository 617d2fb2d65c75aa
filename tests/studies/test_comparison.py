import numpy as np
import PIL.Image
import pytest
from scipy import stats

import napari_fuzzy_pathology as fp


@pytest.fixture
def fields(tmp_path):
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
    for seed in range(4):
        smear = fp.samples.synthetic_smear(shape=(200, 300), rng=seed)
        PIL.Image.fromarray(smear).save(tmp_path / f"images/{seed}.bmp")
        numbered = (smear[..., 0] < 145).astype(np.uint16) * np.arange(1, 301, dtype=np.uint16)
        PIL.Image.fromarray(numbered).save(tmp_path / f"masks/{seed}.png")
    return tmp_path


def test_the_tests_are_scipys_on_the_paired_indices(fields):
    comparison = fp.compare([fields / "images"], preset="published")
    pc = comparison.indices.pivot(index="image", columns="method", values="pc")
    row = comparison.tests.set_index("measure").loc["pc"]
    assert row["t_test_p"] == pytest.approx(stats.ttest_rel(pc["fcmgwo"], pc["fcm"]).pvalue)
    assert row["shapiro_p"] == pytest.approx(stats.shapiro(pc["fcmgwo"] - pc["fcm"]).pvalue)


def test_equal_results_claim_no_difference_and_masks_give_dice(fields):
    comparison = fp.compare([fields / "images"], masks=fields / "masks", n_clusters=4)
    tests = comparison.tests.set_index("measure")
    assert tests["t_test_p"].isna().all()
    assert tests.loc["dice", "fcm"] > 0.9
    comparison.write(fields / "out")
    assert {path.name for path in (fields / "out").glob("*.png")} == {
        "indices.png",
        "side-by-side.png",
    }


def test_an_earlier_report_is_set_aside(fields):
    comparison, out = fp.compare([fields / "images/0.bmp"]), fields / "out"
    comparison.write(out)
    names = {path.name for path in out.iterdir()}
    (out / "tests.csv").write_text("my notes")
    comparison.write(out)
    assert {path.name for path in (out / "earlier-results/compare-1").iterdir()} == names
    assert (out / "earlier-results/compare-1/tests.csv").read_text() == "my notes"
