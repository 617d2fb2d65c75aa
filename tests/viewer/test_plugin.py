"""The manifest, the samples, the demo and the manual's scripts."""

import re
import shutil
from importlib import import_module
from pathlib import Path

import npe2
import pytest
from magicgui.widgets import Container, Label, ProgressBar

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology import samples
from napari_fuzzy_pathology.studies.demonstration import demonstrate

PLUGIN = "napari-fuzzy-pathology"


CONTRIBUTIONS = npe2.PluginManifest.from_file(
    Path(__file__).parents[2] / "napari.yaml"
).contributions


@pytest.mark.parametrize("name", [item.display_name for item in CONTRIBUTIONS.widgets])
def test_empty_panel_reports_missing_input_and_has_tooltips(open_panel, click, name):
    panel = open_panel(name)
    assert re.search("Open an image|Choose a f", click(panel))
    for native in panel.native.findChildren(import_module("qtpy.QtWidgets").QWidget):
        control = getattr(native, "_magic_widget", None)
        inner = control is None or isinstance(control, Container | Label | ProgressBar)
        assert inner or control.tooltip or native.parent().toolTip() or not control.label


def test_image_panels_are_in_layers_menu():
    in_menus = {item.command for items in CONTRIBUTIONS.menus.values() for item in items}
    assert {item.command for item in CONTRIBUTIONS.widgets} - in_menus == {f"{PLUGIN}.cohort"}


@pytest.mark.parametrize("key", ["immunohistochemistry", "synthetic_smear"])
def test_samples_open(viewer, key):
    assert viewer.open_sample(PLUGIN, key)[0].rgb


def test_sample_slide_passes_checksum_and_is_calibrated(viewer, shared_data):
    shutil.copy(shared_data / "slides/CMU-1-Small-Region.svs", samples.writable_cache_folder())
    (layer,) = viewer.open_sample(PLUGIN, "slide")
    assert (tuple(layer.scale), str(layer.units[0])) == ((0.499, 0.499), "micrometer")


def test_demo_adds_images_and_results(viewer):
    from napari_fuzzy_pathology.viewer.demo import show_demonstration  # Needs Qt.

    show_demonstration(viewer, demonstrate())
    visible = [layer.name for layer in viewer.layers if layer.visible]
    assert visible == ["Colon tissue", "Colon tissue classes", "Colon", "Colon nuclei"]


def test_readme_script_runs(viewer, run_examples):
    run_examples("README.md")
    kinds = {type(layer.metadata["fuzzy_pathology"].result) for layer in viewer.layers[1:]}
    assert kinds == {fp.Nuclei, fp.Heatmap}


def test_scripting_page_runs(viewer, run_examples):
    run_examples("docs/scripting.md")
    assert tuple(viewer.layers["smear nuclei"].scale) == (0.25, 0.25)
    assert viewer.layers["smear clusters"].data.max() == 4
