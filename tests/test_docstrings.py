import doctest
import sys

import pytest

import napari_fuzzy_pathology as fp


@pytest.mark.parametrize(
    "name",
    ["fcm", "fcm_gwo", "validity", "measure_nuclei", "Nuclei", "measure_regions", "assign_regions"],
)
def test_docstring_examples_run(name):
    results = doctest.testmod(sys.modules[getattr(fp, name).__module__])
    assert results.attempted
    assert not results.failed
