"""What ``segment`` does with each input."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from .. import defaults
from ..cells.areas import Regions, read_annotations
from ..cells.classes import classify_nuclei
from ..cells.classifier import load_classifier
from ..cells.filters import filter_nuclei
from ..cells.grading import Grading
from ..cells.markers import score_marker, three_thresholds
from ..cells.regions import assign_regions
from ..cells.stains import measure_stains
from ..cells.statistics import statistics
from ..colours.centers import load_centers, save_centers
from ..colours.pixel_clusters import clusterer, segment
from ..colours.preprocessing import cleaned
from ..colours.samples import Colours, evenly, sample_colours
from ..errors import InputError
from ..formats import digest_of
from ..image.channels import COLOURS
from ..image.image import Image
from ..image.region import Region
from ..image.rgb import RGB
from ..image.sampling import sample
from ..image.units import PixelSize
from ..models.backbones.backbone import Backbone
from ..models.registry import list_models
from ..nuclei import store
from ..nuclei.deconvolution import StainVectors, load_stains
from ..nuclei.model import NucleusModel, describe_model, fit_common_model, load_nucleus_model
from ..nuclei.result import Nuclei
from ..nuclei.scale import read_patches
from ..nuclei.search import find_nuclei
from ..nuclei.stains import stain_of, with_channel
from ..progress import Progress, in_turns, part_of, silent
from ..results.cell_files import CLASSIFIER_FILE
from ..results.label_tiffs import write_tiff
from ..storage import fingerprint
from ..tissue.area import tissue_area
from ..tissue.head import as_head
from ..tissue.tissue_map import map_tissue
from .configs import FilterConfig, MarkerConfig, SegmentConfig
from .contents import MODEL_FILE, export_nuclei, read_excluded, read_nuclei, write_nuclei
from .corrections import (
    get_step_options,
    list_excluded,
    remeasure_outlines,
    restore_classes,
    select_overridden_steps,
)
from .jobs import Context, Job, Output, summarize_image
from .records import Record
from .sample_sheets import remove_image_suffix

SIZE_OPTIONS = "min_area", "max_area", "ring"
"""Those in micrometres where an image has a pixel size, and otherwise in pixels."""

_PATCH_COUNT, _CROP_SIZE = 48, 512
_CENTERS_FILE = "centres.json"
_REGION_SUFFIXES = ".geojson", ".json", ".geojson.gz", ".json.gz", ".geojson.zip", ".zip"
_RUN_CLASSIFIER_FILE = "run-classifier.safetensors"


class _Sample(NamedTuple):
    colours: Colours
    patches: list[RGB]
    """Of the nuclear stain."""
    crops: list[NDArray[Any]]
    """Of all channels, if nuclei are to be grouped."""
    pixel_size: PixelSize | None
    channels: tuple[str, ...]
    modality: defaults.Modality


class SegmentJob(SegmentConfig, Job):
    """Cluster pixels by colour, and find, measure, score and classify nuclei.

    Parameters
    ----------
    method, n_clusters, m, preset, centers, rng
        As for `segment`.
    preprocess : bool
        Clean the image for the pixel clusters. Nuclei are always found in the image as it is.
    diameter, channel, modality, pixel_size, model, device
        As for `find_nuclei`.
    min_area, max_area, keep_edge, min_membership
        As for `filter_nuclei`.
    marker, thresholds, compartment, hotspot_size, stains, ring
        As for `score_marker` and `measure_stains`.
    classifier, nucleus_groups
        The ``classifier`` or the ``n_clusters`` of `classify_nuclei`.
    regions : str or path, optional
        A head's name or file, a GeoJSON file for all images, or a directory with one for each.
    fit_together : bool
        Fit the centres, the nuclear diameter and any groups once, on a sample of all inputs.
    """

    command: ClassVar[str] = "segment"

    @classmethod
    def from_record(cls, record: Record, root: Path, directory: Path) -> Self:
        """Return a job with the options that `refresh` needs, as ``record`` has them."""
        options = SegmentConfig.select_settings(record.settings)
        if options["stains"]:
            options["stains"] = StainVectors(**options["stains"])
        if options["classifier"]:
            name = _RUN_CLASSIFIER_FILE if _RUN_CLASSIFIER_FILE in record.files else CLASSIFIER_FILE
            options["classifier"] = load_classifier(directory / name)
        if record.regions:
            options["regions"] = record.regions.resolve(root)
        options["model"] = get_network_name(options["model"])
        return cls(**options)

    @property
    def needs_fit(self) -> bool:
        return self.fit_together

    @property
    def regions_path(self) -> Path | None:
        return None if self.regions in (None, *defaults.SHIPPED_HEADS) else Path(self.regions)

    def prepare(self, progress: Progress) -> Self:
        loaders = {"centers": load_centers, "stains": load_stains, "classifier": load_classifier}
        loaded = {
            name: load(value)
            for name, load in loaders.items()
            if isinstance(value := getattr(self, name), str | os.PathLike)
        }
        if path := self.regions_path:
            loaded["regions"] = path.absolute()
            if not path.is_dir():
                as_head(path) if self._maps_tissue else read_annotations(path)
        job = self.model_copy(update=loaded)
        blank = Image.of(np.zeros((32, 32), np.uint8), self.pixel_size)
        job._filter(job._detect(blank, None, silent))
        channel_count = 1 if job.centers is None else np.shape(job.centers)[-1]
        cluster = clusterer(job.method, job.preset, job.n_clusters, job.m, job.centers, 0)
        cluster(np.zeros((blank.whole.area, channel_count), np.uint8), silent)
        thresholds = three_thresholds(job.thresholds or 1, 0, glows=True)
        Grading("", job.compartment, thresholds, 0, job.hotspot_size)
        return job

    def describe_objects(self) -> dict[str, Any]:
        classifier = self.classifier
        return {
            "centers": None if self.centers is None else np.asarray(self.centers).tolist(),
            "model": describe_model(self.model),
            "stains": self.stains and vars(self.stains),
            "classifier": classifier
            and {"classes": classifier.classes, "sha256": digest_of(classifier.content())},
            "regions": self.regions_path.name if self.regions_path else self.regions,
        }

    def fingerprint_dependencies(self, name: str) -> str:
        return fingerprint(self._find_regions_file(name)) if self.regions_path else ""

    def sample(self, plane: Image, fraction: float) -> _Sample:
        plane, channel = with_channel(plane, self.channel, self.pixel_size)
        area = Region.of(None, plane.shape)
        patches = read_patches(stain_of(plane, channel), area, count=round(fraction * _PATCH_COUNT))
        crops = []
        if self.nucleus_groups:
            read = plane.read if plane.modality == "brightfield" else plane.values
            for patch in sample(plane, area, max(1, round(fraction * _PATCH_COUNT)), _CROP_SIZE):
                tiles = [*patch.window.blocks(_CROP_SIZE)]
                crops += [read(tile) for tile in tiles if 2 * tile.area > tiles[0].area]
        channels = COLOURS if plane.modality == "brightfield" else plane.channels
        colours = sample_colours(self._clean(plane), area, fraction)
        return _Sample(colours, patches, crops, plane.pixel_size, channels, plane.modality)

    def fit(self, samples: Sequence[_Sample], directory: Path, progress: Progress) -> None:
        colours, patches, _, pixel_sizes, *_ = zip(*samples, strict=True)
        if len({values.shape[1] for values in colours}) > 1:
            raise InputError("With fit_together, all inputs must have the same channels.")
        count = int(np.median([*map(len, colours)]))
        pixels = np.vstack([evenly(values, count) for values in colours])
        cluster = clusterer(self.method, "default", self.n_clusters, self.m, self.centers, self.rng)
        save_centers(cluster(pixels, silent).centers, directory / _CENTERS_FILE)
        model = fit_common_model(patches, pixel_sizes, self.diameter, self.model, self.device)
        model.save(directory / MODEL_FILE)
        if self.nucleus_groups:
            job, image = self.model_copy(update={"model": model}), _stack_crops(samples, model)
            nuclei = job._filter(job._detect(image, self.channel, progress))
            classify_nuclei(
                nuclei, image, n_clusters=self.nucleus_groups, device=self.device, rng=self.rng
            ).classifier.save(directory / CLASSIFIER_FILE)  # type: ignore[union-attr]

    def with_fit(self, directory: Path) -> Self:
        centers, model = directory / _CENTERS_FILE, directory / MODEL_FILE
        fit = {"centers": load_centers(centers).tolist(), "model": load_nucleus_model(model)}
        if self.nucleus_groups:
            fit |= {
                "classifier": load_classifier(directory / CLASSIFIER_FILE),
                "nucleus_groups": None,
            }
        return self.model_copy(update=fit)

    def run(self, context: Context, progress: Progress) -> Output:
        image = context.image
        summary, overrides = self._derive_nuclei(context, part_of(progress, 0, 0.8))
        clusters = segment(
            self._clean(image),
            self.method,
            n_clusters=self.n_clusters,
            m=self.m,
            preset=self.preset,
            centers=self.centers,
            rng=self.rng,
        )
        path, report = context.staging / "clusters.tif", part_of(progress, 0.8, 1)
        write_tiff(path, clusters.labels, image.stack, image.pixel_size, progress=report)
        fractions = enumerate(clusters.shares.tolist(), start=1)
        return Output(summary | {f"cluster_{k}_share": v for k, v in fractions}, overrides)

    def refresh(self, context: Context, record: Record, progress: Progress) -> Output:
        """Do as `run` after a save, which changes neither the detection nor the pixel clusters."""
        if context.corrections.nuclei:
            summary, overrides = self._derive_nuclei(context, progress)
        else:
            nuclei = read_recorded_nuclei(record, context.directory, context.image, progress)
            nuclei = nuclei.with_table(nuclei.table.drop(columns="region", errors="ignore"))
            excluded = read_excluded(context.directory)
            summary, overrides = self._write(nuclei, excluded, context, progress), {}
        fractions = {n: value for n, value in record.summary.items() if n.startswith("cluster_")}
        return Output(summary | fractions, overrides)

    def _derive_nuclei(self, context: Context, progress: Progress) -> Output:
        outlining, analysis, writing = in_turns(progress, 3)
        saved, overrides = context.corrections.nuclei, self._select_overrides(context)
        job = self.model_copy(update={n: v for step in overrides.values() for n, v in step.items()})
        image, channel = with_channel(context.image, self.channel, job.pixel_size)
        if saved:
            model = replace(saved.model, network_name=get_network_name(describe_model(self.model)))
            outlines = replace(saved, model=model, channel=channel or saved.channel)
            hidden = context.corrections.excluded
            detected = remeasure_outlines(outlines, hidden, image, self.device, outlining)
        else:
            detected = self._detect(image, self.channel, outlining)
        nuclei = self._filter(detected)
        excluded, (staining, scoring, sorting) = (
            list_excluded(detected, nuclei),
            in_turns(analysis, 3),
        )
        if self.stains or self.ring:
            ring = self.ring or 0
            nuclei = measure_stains(nuclei, image, stains=self.stains, ring=ring, progress=staining)
        if job.marker is not None:
            options = MarkerConfig.select_settings(dict(job))
            nuclei = score_marker(nuclei, image, **options, progress=scoring)
        if job.classifier or (job.nucleus_groups and job.nucleus_groups <= len(nuclei.table)):
            nuclei = classify_nuclei(
                nuclei,
                image,
                classifier=job.classifier,
                n_clusters=job.nucleus_groups,
                device=self.device,
                rng=self.rng,
                progress=sorting,
            )
            if saved:
                nuclei = restore_classes(nuclei, saved, examples_only="classes" not in overrides)
        if self.classifier and "classes" in overrides:
            self.classifier.save(context.staging / _RUN_CLASSIFIER_FILE)
        summary = self._write(nuclei, excluded, context._replace(image=image), writing)
        settings = job.get_settings()
        return Output(
            summary, {s: {n: settings[n] for n in names} for s, names in overrides.items()}
        )

    def _select_overrides(self, context: Context) -> dict[str, dict[str, Any]]:
        """Return by step the options that a user set for this image, and that still hold."""
        if not (saved := context.corrections.nuclei):
            return {}
        steps = select_overridden_steps(context.revision, self.get_settings())
        if has_size_options(dict(self)) and not context.image.pixel_size:
            steps.discard("pixel_size")  # It would change the unit of those options.
        return {step: options for step, options in get_step_options(saved).items() if step in steps}

    def _write(
        self, nuclei: Nuclei, excluded: list[store.Part], context: Context, progress: Progress
    ) -> dict[str, Any]:
        """Count the nuclei by region, write their files, and return their part of the summary."""
        image = context.image
        if (regions := self._load_regions(context, part_of(progress, 0, 0.3))) is not None:
            nuclei = assign_regions(nuclei, regions)
        write_nuclei(context.staging, nuclei, excluded, part_of(progress, 0.3, 0.8))
        progress("Writing", 0.8)
        export_nuclei(context.staging, nuclei, image, regions)
        summary = summarize_image(image) | statistics(nuclei, tissue_area(image))
        summary["nucleus_diameter_px"] = nuclei.model.diameter
        return summary | ({"nuclear_channel": nuclei.channel} if nuclei.channel else {})

    def _clean(self, image: Image) -> Image:
        return cleaned(image) if self.preprocess else image

    def _detect(self, image: Image, channel: str | int | None, progress: Progress) -> Nuclei:
        return find_nuclei(
            image, self.diameter, channel, model=self.model, device=self.device, progress=progress
        )

    def _filter(self, nuclei: Nuclei) -> Nuclei:
        options = FilterConfig.select_settings(dict(self))
        if options == FilterConfig.select_settings({}):
            return nuclei  # A slide's table then need not be gathered.
        return filter_nuclei(nuclei, **options)

    @property
    def _maps_tissue(self) -> bool:
        return self.regions in defaults.SHIPPED_HEADS or str(self.regions).endswith(".safetensors")

    def _load_regions(self, context: Context, progress: Progress) -> Regions | None:
        if context.corrections.regions:
            return context.corrections.regions
        if self._maps_tissue:
            backbone = Backbone(device=self.device)
            return map_tissue(context.image, self.regions, backbone=backbone, progress=progress)
        return self._find_regions_file(context.name) if self.regions_path else None

    def _find_regions_file(self, name: str) -> Path:
        if not (path := Path(self.regions)).is_dir():
            return path
        for stem in (name, name.rpartition(".")[0], remove_image_suffix(name)):
            for suffix in _REGION_SUFFIXES:
                if (file := path / f"{stem}{suffix}").is_file():
                    return file
        raise InputError(f"There are no regions for it: save them as {path / name}.geojson.")


def has_size_options(settings: dict[str, Any]) -> bool:
    return any(settings.get(name) for name in SIZE_OPTIONS)


def get_network_name(description: Any) -> str:
    """Return the shipped network that a stored ``model`` setting names, or else the default."""
    name = description.get("network_name") if isinstance(description, dict) else description
    return name if name in list_models("nuclei") else defaults.NUCLEUS_NETWORK


def read_recorded_nuclei(
    record: Record, directory: Path, image: Image | None, progress: Progress
) -> Nuclei:
    diameter: Any = record.summary["nucleus_diameter_px"]
    model = NucleusModel(diameter, network_name=get_network_name(record.settings.get("model")))
    channel = record.summary.get("nuclear_channel")
    return read_nuclei(record.get_file_directory(directory), image, model, channel, progress)


def _stack_crops(samples: Sequence[_Sample], model: NucleusModel) -> Image:
    """Return all crops as one stack at the model's pixel size, mirrored out to the largest."""
    if len({(item.channels, item.modality) for item in samples}) > 1:
        raise InputError("To fit nucleus_groups together, all inputs must have the same channels.")
    crops = []
    for item in samples:
        sizes = item.pixel_size, model.pixel_size
        zoom = np.divide(sizes[0], sizes[1]) if sizes[0] and sizes[1] else np.ones(2)
        for crop in item.crops:
            height, width = np.ceil(zoom * crop.shape[:2]).astype(int).tolist()
            resized = np.atleast_3d(cv2.resize(crop.astype(np.float32), (width, height)))
            crops.append(resized[:_CROP_SIZE, :_CROP_SIZE, : len(item.channels)].astype(crop.dtype))
    shape = np.max([crop.shape for crop in crops], axis=0)
    planes = [np.pad(c, np.outer(shape - c.shape, (0, 1)), "symmetric") for c in crops]
    *_, channels, modality = samples[0]
    stack = np.stack(planes)
    return Image.of(stack, model.pixel_size, axes="QYXC", channels=channels, modality=modality)
