import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import napari_fuzzy_pathology as fp


def test_memberships_sum_to_one_on_tissue_and_are_nan_on_glass(tiles):
    result = fp.heatmap(tiles, abstain=False)
    assert result.classes[:4] == ["epithelium", "stroma", "lymphocytes", "fat"]
    np.testing.assert_allclose(result.membership[:, :, :4].sum(axis=0), 1, atol=1e-5)
    assert np.isnan(result.membership[:, :, 4]).all()
    assert result.table[["y", "x"]].iloc[6].tolist() == [95.5, 159.5]


def test_unnamed_groups_tell_two_tissues_apart(tiles):
    labels = fp.heatmap(tiles, n_clusters=2).labels
    assert adjusted_rand_score(labels.ravel(), [1, 1, 2, 2, 0] * 3) == 1


@pytest.mark.parametrize("n_groups", [2, 5, 9])
def test_many_groups_do_not_collapse(striped_tiles, n_groups):
    tiles, truth = striped_tiles(n_groups)
    membership = fp.heatmap(tiles, n_clusters=n_groups).membership
    assert adjusted_rand_score(membership.argmax(axis=0).ravel(), truth.ravel()) > 0.9
    assert membership.max(axis=0).mean() > 0.8


def test_the_band_is_uncertain_and_comes_first_in_review(tiles):
    result = fp.heatmap(tiles, "breast", abstain=False)
    result.membership[0, :, :4] = 0.9
    result.membership[0, 0, :4] = 0.44, 0.46, 0.549, 0.57
    result.membership[1] = 1 - result.membership[0]
    assert result.labels[0].tolist() == [2, 3, 3, 1, 0]
    assert result.least_sure()[:2].tolist() == [[0, 1], [0, 2]]


def test_bad_requests_name_their_cause(tiles, tissue):
    with pytest.raises(fp.InputError, match="smaller tiles"):
        fp.heatmap(tiles, n_clusters=13)
    with pytest.raises(fp.InputError, match="embed_tiles"):
        fp.heatmap(tissue)
    with pytest.raises(fp.InputError, match="not both"):
        fp.heatmap(tiles, "head.safetensors", 3)
