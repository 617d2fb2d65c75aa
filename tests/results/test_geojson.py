import numpy as np
import pandas as pd

from napari_fuzzy_pathology.results.geojson import features


def test_measurements_retain_small_values_and_omit_non_finite_ones():
    table = pd.DataFrame({"small": [2.5e-6], "area": [12.345678], "nan": [np.nan], "inf": [np.inf]})
    (feature,) = features("detection", [{}], [("Nucleus", "#ff0000")], table)
    assert feature["properties"]["measurements"] == {"small": 2.5e-6, "area": 12.3457}
