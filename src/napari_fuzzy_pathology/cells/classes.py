"""Sort nuclei into classes, from a few examples of each or from none."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from .. import defaults
from ..clustering.initialization import Seed
from ..errors import InputError
from ..image.image import Image, ImageLike
from ..image.units import PixelSize
from ..models.backbones.layout import Features
from ..models.nucleus_network import NucleusNetwork, load_shipped_network
from ..models.registry import list_models
from ..nuclei.result import Nuclei
from ..progress import Progress, silent
from ..storage import PathLike
from ..tissue.groups import group_layer
from ..tissue.magnification import NUCLEUS_MICROMETRES, believable
from ..tissue.scaling import thinned, unit_length
from .blocks import image_under
from .classifier import UNKNOWN, Classifier, load_classifier, standardised, strangeness
from .features import Description, describe_nuclei
from .result import Cells

# How much of the variance each group of features starts with.
_VARIANCE_FRACTIONS = {
    "size": 2.0,
    "shape": 1.0,
    "density": 1.0,
    "stain": 1.0,
    "ring": 1.0,
    "neighbours": 1.0,
    "surround": 1.0,
    "cell_type": 3.0,
    "embedding": 3.0,
    "context": 1.0,
    "tissue": 1.0,
    "texture": 1.5,
}
_FAMILIAR_SLACK = 1.2
_SAME_MAGNIFICATION = 1.6

_described: WeakKeyDictionary[Nuclei, tuple[object, object, Description]] = WeakKeyDictionary()


def classify_nuclei(
    nuclei: Nuclei,
    image: ImageLike,
    *,
    examples: Mapping[int, str] | None = None,
    classifier: Classifier | PathLike | None = None,
    n_clusters: int | None = None,
    device: str = defaults.DEVICE,
    rng: Seed = defaults.SEED,
    progress: Progress = silent,
) -> Cells:
    """Give every nucleus a class, by a triplet head and FCM.

    It takes any embeddings that `find_nuclei` retained, and describes the nuclei once, so a second
    call with more examples is quick.

    Parameters
    ----------
    nuclei : Nuclei
    image : array, or what `read_image` gives
    examples : dict from a nucleus's label to its class's name, optional
        About ten a class is enough.
    classifier : Classifier or path, optional
        Instead, an earlier result's ``classifier``. It calls nuclei "unknown" if they are unlike
        those of the image that it was trained on.
    n_clusters : int, optional
        Instead, find this many unnamed groups. With none of the three, it is 3.
    rng : int or numpy.random.Generator
        Seeds the triplet layer and the initial cluster centres.
    device, progress
        As for `find_nuclei`.

    Returns
    -------
    Cells
        With ``classifier``, ``class_shares`` and ``least_sure()``. The table gains ``class`` and
        ``class_membership``.
    """
    if sum(each is not None for each in (examples, classifier, n_clusters)) > 1:
        raise InputError("Give only one of examples, a classifier and a number of groups.")
    if not isinstance(classifier, Classifier | None):
        classifier = load_classifier(classifier)
    table, opened = nuclei.table, image_under(nuclei, image)
    given = {} if examples is None else _checked(examples, table)
    known = table["label"].map(given).dropna() if given else pd.Series([], dtype=str)
    shown, size = table.index.get_indexer(known.index), _pixel_size(nuclei, classifier)
    network = _select_network(nuclei, classifier)
    description = _get_description(nuclei, opened, size, network, device, progress)
    if classifier is None:
        count = defaults.N_CLUSTERS if n_clusters is None else n_clusters
        classifier = _fitted(
            description, shown, known, count, (size[1], nuclei.model.diameter), rng
        )
        classifier = replace(classifier, network=network.digest if network else None)
    elif classifier.features != description.names:
        raise InputError(
            "This classifier was trained on an image with other stains or channels: "
            "train one on an image like this."
        )
    found = classifier.memberships(description.rows, description.specimen)
    found[shown] = known.to_numpy()[:, None] == np.array(classifier.classes)
    top = found.max(axis=1)
    numbers = np.where(np.isnan(top), len(classifier.classes), found.argmax(axis=1))
    names = pd.Series([*classifier.classes, UNKNOWN]).take(numbers).array
    cells = replace(Cells.of(nuclei), classifier=classifier, examples=given)
    columns: dict[str, Any] = {"class": names, "class_membership": top}
    cells = cells.with_table(table.assign(**columns))
    _described[cells] = _described[nuclei]
    return cells


def _checked(examples: Mapping[int, str], table: pd.DataFrame) -> dict[int, str]:
    given = {int(label): str(name) for label, name in examples.items()}
    if missing := np.setdiff1d([*given], table["label"]).tolist():
        raise InputError(
            f"There is no nucleus with the label {missing[0]}: choose another example."
        )
    if len({*given.values()}) < 2 or UNKNOWN in given.values():
        raise InputError(f"Give examples of two classes or more, and call none '{UNKNOWN}'.")
    return given


def _pixel_size(nuclei: Nuclei, classifier: Classifier | None) -> PixelSize:
    """Without a stated size, judge it from the nuclei, unless the classifier's will do."""
    if size := believable(nuclei.pixel_size):
        return size
    side = NUCLEUS_MICROMETRES / nuclei.model.diameter
    if classifier and abs(np.log(classifier.diameter / nuclei.model.diameter)) < np.log(
        _SAME_MAGNIFICATION
    ):
        side = classifier.pixel_size
    return side, side


def _select_network(nuclei: Nuclei, classifier: Classifier | None) -> NucleusNetwork | None:
    """Return the network whose embedding to use: a shipped one, so that any image can repeat it."""
    if classifier is None:
        shipped = load_shipped_network(nuclei.model.network_name)
        return shipped if shipped.calibration.type_head else None
    if classifier.network is None:
        return None
    for network in map(load_shipped_network, list_models("nuclei")):
        if network.digest == classifier.network:
            return network
    raise InputError(
        f"This classifier needs the nucleus network {classifier.network[:12]}, which this release "
        "does not include: upgrade the plugin, or train the classifier again."
    )


def _get_description(
    nuclei: Nuclei,
    image: Image,
    size: PixelSize,
    network: NucleusNetwork | None,
    device: str,
    progress: Progress,
) -> Description:
    cached, settings = _described.get(nuclei), (size, network)
    if not (cached and cached[0] is image.levels[0] and cached[1] == settings):
        description = describe_nuclei(nuclei, image, size, network, device, progress)
        _described[nuclei] = cached = image.levels[0], settings, description
    return cached[2]


def _fitted(
    description: Description,
    shown: np.ndarray,
    known: pd.Series,
    n_groups: int,
    scale: tuple[float, float],
    rng: Seed,
) -> Classifier:
    names, rows, specimen = description
    if not len(known) and not 2 <= n_groups <= len(rows):
        raise InputError(
            f"{n_groups} groups cannot be made of {len(rows)} nuclei: ask for 2 to {len(rows)}."
        )
    sample, groups = thinned(rows), [name.partition(":")[0] for name in names]
    mean, spread = sample.mean(axis=0), sample.std(axis=0)
    # The floor keeps a feature that hardly varies, such as DAB in H&E, from being blown up.
    typical = pd.Series(spread).groupby(groups).transform("mean").to_numpy(np.float32)
    spread = spread + np.float32(0.5) * typical + np.float32(1e-4)
    sizes = Counter(groups)
    gain = np.sqrt(
        [_VARIANCE_FRACTIONS[group] / sizes[group] for group in groups], dtype=np.float32
    )
    if len(known):
        numbers, classes = pd.factorize(known.to_numpy(), sort=True)
        scores = standardised(rows[shown], mean, spread) * gain
        weight, bias, centers, m = _from_examples(scores, numbers, rng)
    else:
        classes = np.array([f"group {number}" for number in range(1, n_groups + 1)], object)
        scores = unit_length(standardised(sample, mean, spread) * gain)
        gain /= np.linalg.norm(standardised(sample, mean, spread) * gain, axis=1).mean() + 1e-9
        weight, bias, centers, m = group_layer(scores, n_groups, rng)
    limit = _FAMILIAR_SLACK * float(strangeness(standardised(rows, mean, spread)).max())
    return Classifier(
        tuple(classes),
        names,
        mean,
        spread,
        weight * gain,
        bias,
        centers,
        m,
        limit,
        specimen,
        *scale,
    )


def _from_examples(
    scores: Features, classes: np.ndarray, rng: Seed
) -> tuple[Features, Features, np.ndarray, float]:
    from ..tissue.fitting import balanced_weights, fit_few  # Imports torch.

    sample_weights = balanced_weights(classes, np.zeros(len(classes)))
    return fit_few(scores, classes, sample_weights, np.random.default_rng(rng))
