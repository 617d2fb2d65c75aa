"""The Run on a folder panel."""

import pandas as pd
import PIL.Image

PLUGIN = "napari-fuzzy-pathology"


def test_run_reports_failed_inputs(open_panel, click, smear, tmp_path):
    PIL.Image.fromarray(smear).save(tmp_path / "good.png")
    (tmp_path / "bad.png").touch()
    panel = open_panel("Run on a folder")
    panel.images.value, panel.output_directory.value = tmp_path, tmp_path / "out"
    assert click(panel) == "1 done, 0 done before, 1 failed."
    assert "bad.png" in panel.remarks.value
    assert (tmp_path / "out/good.png/nuclei.csv").exists()


def test_browsing_results_saves_corrections_to_summary(viewer, open_panel, click, smear, tmp_path):
    (tmp_path / "in").mkdir()
    for name, image in (("a.png", smear), ("b.png", smear[::-1])):
        PIL.Image.fromarray(image).save(tmp_path / "in" / name)
    cohort, nuclei = open_panel("Run on a folder"), open_panel("Find nuclei")
    cohort.images.value, summary = tmp_path / "in", tmp_path / "in results/summary.csv"
    click(cohort)
    counts = pd.read_csv(summary)["nuclei"]
    assert click(cohort, cohort.browser.stepper.next_button).startswith(f"a: {counts[0]} nuclei")
    nuclei.controller.layer.data[nuclei.controller.layer.data == 2] = 0
    click(cohort, cohort.browser.stepper.next_button)
    assert [layer.name for layer in viewer.layers] == ["b", "b clusters", "b nuclei"]
    assert click(cohort, cohort.browser.stepper.previous_button).startswith(
        f"a: {counts[0] - 1} nuclei"
    )
    after = pd.read_csv(summary)
    assert (counts - after["nuclei"]).tolist() == [1, 0]
    assert after["corrected"].notna().tolist() == [True, False]
    viewer.layers.clear()
    assert viewer.open(summary.parent, plugin=PLUGIN)[0].name == "a"


def test_run_uses_pixel_size_and_missing_report_is_rewritten(
    open_panel, click, smear, tmp_path, monkeypatch
):
    (tmp_path / "in").mkdir()
    PIL.Image.fromarray(smear[:128, :128]).save(tmp_path / "in/a.png")
    (tmp_path / "sheet.csv").write_text("image\na\nabsent\n")
    opened, warnings = [], []
    monkeypatch.setattr("webbrowser.open", opened.append)
    monkeypatch.setattr(
        "napari_fuzzy_pathology.viewer.widgets.cohort.show_warning", warnings.append
    )
    panel, page = open_panel("Run on a folder"), tmp_path / "in results/report.html"
    panel.images.value, panel.samples_file.value = tmp_path / "in", tmp_path / "sheet.csv"
    panel.pixel_size.value = 0.25
    click(panel)
    assert pd.read_csv(page.with_name("summary.csv"))["pixel_size_um"].tolist() == [0.25]
    assert warnings == ["Line 3 of the sample sheet, 'absent', matches no input."]
    page.unlink()
    click(panel, panel.report_button)
    assert (opened, page.is_file()) == ([page.as_uri()], True)
