"""The viewer model: which layers display which results, for the panels to observe.

Links are stored in layer metadata, so they survive when the reader hands layers to another viewer.
"""

import zlib
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal
from uuid import UUID, uuid4
from weakref import WeakValueDictionary

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer, Shapes
from napari.utils.events import Event, EventEmitter

from ..image.raster import Array, Raster, scales_of, stacked
from .file_metadata import get_stack_axes
from .workarounds import restore_opengl_context

_LINK_KEY = "fuzzy_pathology"
_MAX_CLICK_SCREEN_PIXELS = 4  # A press that moves further is a drag.


@dataclass(frozen=True)
class LayerSpec:
    """One layer of a result.

    Attributes
    ----------
    role
        Identifies the layer among those of its task.
    options, initial_options
        Layer attributes. ``initial_options`` apply only on creation, so the user's changes persist.
    offset, step
        Pixel (0, 0) of ``data`` is centred on source pixel ``offset``, and spans ``step`` pixels.
    title
        The suffix of the layer's name. By default, ``role``.
    """

    role: str
    layer_type: Literal["image", "labels"]
    data: Array
    options: dict[str, Any] = field(default_factory=dict)
    initial_options: dict[str, Any] = field(default_factory=dict)
    offset: tuple[float, float] = (0, 0)
    step: tuple[float, float] = (1, 1)
    has_colorbar: bool = False
    title: str = ""


@dataclass(frozen=True, eq=False)
class ResultLink:
    """Links a layer to the result that it displays, and to the source layer of that result.

    Attributes
    ----------
    layer_id
        Distinguishes the layer from the user's duplicates, which copy its metadata.
    checksum
        Of the label data when the result was shown, to detect painting.
    run_id
        Changes when a new run replaces the result, but not when the result is edited.
    has_edits
        Whether the result contains the user's corrections, which no run may overwrite.
    is_archived
        Whether the layer is excluded from its task's later runs.
    """

    task: str
    role: str
    source_id: Hashable
    layer_id: Hashable
    result: object
    checksum: int | None
    run_id: UUID = field(default_factory=uuid4)
    has_edits: bool = False
    is_archived: bool = False


class LayerModel:
    """The results in one viewer. Obtain it with `get_layer_model`.

    Attributes
    ----------
    changed
        Emitted after a change to the layer list, a result, or a source layer's settings.
    clicked
        Emitted after a click on the canvas, with the world ``position``.
    """

    def __init__(self, viewer: ViewerModel) -> None:
        self.viewer = viewer
        self.changed = EventEmitter(type_name="changed")
        self.clicked = EventEmitter(type_name="clicked")
        self._undo_stacks: dict[Hashable, deque[Any]] = {}
        events = viewer.layers.events
        events.removing.connect(restore_opengl_context)
        events.removed.connect(self._on_layer_removed)
        for emitter in (events.inserted, events.removed, events.reordered, events.renamed):
            emitter.connect(self._emit_changed)
        viewer.mouse_drag_callbacks.append(self._on_mouse_press)

    def get_source(self, layer: Layer | None) -> Image | None:
        """Return the layer that the result in ``layer`` was computed from, if it is still open."""
        if link := get_link(layer):
            return next((x for x in self.viewer.layers if x.unique_id == link.source_id), None)
        return None

    def list_layers(self, task: str, source: Layer | None = None) -> list[Layer]:
        """Return the current layers of ``task``, for one ``source`` or for all."""
        return [
            layer
            for layer in self.viewer.layers
            if (link := get_link(layer))
            and (link.task, link.layer_id, link.is_archived) == (task, layer.unique_id, False)
            and (source is None or link.source_id == source.unique_id)
        ]

    def get_result(self, task: str, source: Layer | None) -> Any:
        """Return the current result of ``task`` for ``source``, or None."""
        layers = [] if source is None else self.list_layers(task, source)
        return get_layer_result(layers[0], object) if layers else None

    def get_undo_stack(self, layer: Layer, max_length: int) -> deque[Any]:
        """Return the layer's earlier results. A new run, or the layer's removal, discards them."""
        return self._undo_stacks.setdefault(layer.unique_id, deque(maxlen=max_length))

    @contextmanager
    def group_changes(self) -> Iterator[None]:
        """Emit `changed` once, on exit, so that observers see no intermediate state."""
        try:
            with self.changed.blocker():
                yield
        finally:
            self.changed()

    def update_metadata(self, layer: Layer, metadata: dict[str, Any]) -> None:
        layer.metadata.update(metadata)
        self.changed()

    def update_link(self, layer: Layer, **changes: Any) -> None:
        self.update_metadata(layer, {_LINK_KEY: replace(layer.metadata[_LINK_KEY], **changes)})

    def show_result(
        self, source: Layer, task: str, result: object, specs: list[LayerSpec]
    ) -> list[Layer]:
        """Display ``result`` over ``source``, reusing the layers of the task's previous run.

        Layers that the user has edited are archived instead.
        """
        layer_list = self.viewer.layers
        with self.group_changes():
            reusable: dict[str, Layer] = {}
            for layer in self.list_layers(task, source):
                link = layer.metadata[_LINK_KEY]
                if link.has_edits or link.checksum != compute_checksum(layer):
                    self.archive_layer(layer, "edited")
                else:
                    reusable.setdefault(link.role, layer)

            layers = []
            for spec in specs:
                layer = self._update_or_create_layer(source, spec, reusable.pop(spec.role, None))
                self._undo_stacks.pop(layer.unique_id, None)
                checksum = compute_checksum(layer)
                # Link before inserting: layer menus filter a new layer by its link.
                layer.metadata[_LINK_KEY] = ResultLink(
                    task, spec.role, source.unique_id, layer.unique_id, result, checksum
                )
                if layer not in layer_list:
                    self.viewer.add_layer(layer)
                    if spec.has_colorbar:
                        layer.colorbar.visible = True
                elif any(isinstance(x, Shapes) for x in layer_list[layer_list.index(layer) :]):
                    self.move_to_top(layer)
                layers.append(layer)
            if layer_list.selection.active in layers:  # napari selects the last, even if hidden.
                layer_list.selection.active = max(reversed(layers), key=lambda x: x.visible)
            for stale in reusable.values():
                layer_list.remove(stale)
        return layers

    def archive_layer(self, layer: Layer, reason: str, *, hide: bool = True) -> None:
        """Exclude ``layer`` from its task's later runs, and append ``reason`` to its name."""
        self.update_link(layer, is_archived=True)
        layer.name, layer.visible = f"{layer.name} ({reason})", layer.visible and not hide

    def hide_layers(self, source: Layer, *tasks: str) -> list[Layer]:
        """Hide the layers of ``tasks`` for ``source``, and return those that were visible."""
        layers = [x for task in tasks for x in self.list_layers(task, source) if x.visible]
        for layer in layers:
            layer.visible = False
        return layers

    def move_to_top(self, layer: Layer) -> None:
        self.viewer.layers.move(self.viewer.layers.index(layer), len(self.viewer.layers))

    def _update_or_create_layer(self, source: Layer, spec: LayerSpec, old: Layer | None) -> Layer:
        array, options = align_with_source(source, spec)
        ndim, multiscale = len(options["scale"]), isinstance(array, Raster)
        options |= spec.options
        # Labels are copied, so that painting cannot modify a result that a script holds.
        copy = spec.layer_type == "labels" or None
        data = scales_of(array) if multiscale else np.array(array, copy=copy)
        name = f"{source.name} {spec.title or spec.role}"
        if old is not None and (multiscale or old.multiscale or old.ndim != ndim):
            name = old.name  # napari cannot change these properties of an existing layer.
            self.viewer.layers.remove(old)
        elif old is not None:
            old.data = data
            if spec.title and not old.name.endswith(spec.title):
                old.name = name
            for option, value in options.items():
                setattr(old, option, value)
            return old
        options = spec.initial_options | options | {"name": name, "multiscale": multiscale}
        if spec.layer_type == "image":
            options.setdefault("rgb", False)  # Otherwise napari infers it from the shape.
        contour = options.pop("contour", 0)  # The Labels constructor does not accept it.
        layer = Layer.create(data, options, spec.layer_type)
        if contour:
            layer.contour = contour
        return layer

    def _emit_changed(self) -> None:
        self.changed()

    def _on_layer_removed(self, event: Event) -> None:
        self._undo_stacks.pop(event.value.unique_id, None)

    def _on_mouse_press(self, _: ViewerModel, event: Any) -> Iterator[None]:
        start, position = np.array(event.pos), event.position
        yield
        while event.type == "mouse_move":
            yield
        if np.abs(event.pos - start).max() <= _MAX_CLICK_SCREEN_PIXELS:
            self.clicked(position=position)


# A viewer keeps its model alive, through the mouse callback.
_models: WeakValueDictionary[int, LayerModel] = WeakValueDictionary()


def get_layer_model(viewer: ViewerModel) -> LayerModel:
    """Return the viewer's only model, creating it on first use."""
    key = hash(viewer)  # Unlike id(), equal for a viewer and the proxies that plugins receive.
    if (model := _models.get(key)) is None:
        model = _models[key] = LayerModel(viewer)
    return model


def get_link(layer: Layer | None) -> ResultLink | None:
    return None if layer is None else layer.metadata.get(_LINK_KEY)


def get_layer_result[Result](layer: Layer | None, result_type: type[Result]) -> Result | None:
    """Return the result that ``layer`` displays, if it is an instance of ``result_type``."""
    link = get_link(layer)
    return link.result if link and isinstance(link.result, result_type) else None


def compute_checksum(layer: Layer) -> int | None:
    """Return the CRC-32 of a paintable layer's data, or None for any other layer."""
    if not isinstance(layer, Labels) or layer.multiscale:
        return None
    return zlib.crc32(np.ascontiguousarray(layer.data).data)


def align_with_source(source: Layer, spec: LayerSpec) -> tuple[Array, dict[str, Any]]:
    """Return the spec's data, and the transform that aligns it with the last axes of ``source``."""
    data, is_rgb = spec.data, bool(spec.initial_options.get("rgb"))
    steps = [1.0] * (len(data.shape) - 2 - is_rgb) + list(spec.step)
    axes = get_stack_axes(source, len(steps) - 2)
    if axes and (skipped := set(range(axes[0], source.ndim - 2)) - set(axes)):
        # The source's channel axis lies among its stack axes: one thick slice spans all channels.
        data = stacked((1,), [data], channel_axis := skipped.pop())
        steps.insert(channel_axis, 2.0 * source.level_shapes[0][channel_axis])
    ndim = len(steps)
    affine = np.asarray(source.affine.affine_matrix)[-ndim - 1 :, -ndim - 1 :]
    origin = source.data_to_world([0] * (source.ndim - 2) + list(spec.offset))[-ndim:]
    return data, {
        "scale": source.scale[-ndim:] * np.array(steps),
        "translate": np.linalg.solve(affine, [*origin, 1])[:-1],
        "rotate": source.rotate[-ndim:, -ndim:],
        "shear": source.shear[-ndim * (ndim - 1) // 2 :],
        "affine": affine,
        "units": source.units[-ndim:],
        "axis_labels": source.axis_labels[-ndim:],
    }
