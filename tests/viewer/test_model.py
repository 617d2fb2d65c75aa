"""The viewer model, without a window."""

import gc
import weakref

import numpy as np
import pytest
from napari.components import ViewerModel

from napari_fuzzy_pathology.viewer.model import LayerSpec, get_layer_model, get_link

SPECS = [LayerSpec(role, "labels", np.ones((4, 4), np.uint8)) for role in ("first", "second")]


@pytest.fixture
def model():
    return get_layer_model(ViewerModel())


@pytest.fixture
def source(model):
    return model.viewer.add_image(np.zeros((4, 4)))


def test_viewer_has_one_model_that_does_not_outlive_it():
    viewer = ViewerModel()
    reference = weakref.ref(get_layer_model(viewer))
    gc.collect()
    assert get_layer_model(viewer) is reference() is not get_layer_model(ViewerModel())
    del viewer
    gc.collect()
    assert reference() is None


def test_result_emits_one_change_after_all_layers_are_updated(model, source):
    observed = []
    model.changed.connect(
        lambda: observed.append([get_link(layer).result for layer in model.list_layers("task")])
    )
    for result in ("old", "new"):
        model.show_result(source, "task", result, SPECS)
    assert observed == [["old", "old"], ["new", "new"]]


def test_edit_preserves_undo_stack_and_new_run_discards_it(model, source):
    layer, _ = model.show_result(source, "task", "detected", SPECS)
    model.get_undo_stack(layer, 3).append("detected")
    model.update_link(layer, result="scored")
    assert model.get_result("task", source) == "scored"
    assert list(model.get_undo_stack(layer, 3)) == ["detected"]
    assert model.show_result(source, "task", "rerun", SPECS)[0] is layer
    assert not model.get_undo_stack(layer, 3)
