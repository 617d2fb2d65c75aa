"""Controls, layouts and file dialogs that the panels share."""

import html
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from magicgui.widgets import (
    CheckBox,
    ComboBox,
    Container,
    FileEdit,
    FloatSpinBox,
    Label,
    LineEdit,
    Table,
    Widget,
)
from napari.components import ViewerModel
from napari.layers import Layer
from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QApplication,
    QFileDialog,
    QLabel,
    QSizePolicy,
    QStyledItemDelegate,
    QTabWidget,
)

from .docking import COMPACT_TAB_STYLE, VerticalScrollArea

Box = Container[Widget]
Pages = Mapping[str, Sequence[Widget]]

_LABEL_WIDTH, _LINE_HEIGHT, _PADDING = 114, 16, 8


class TextLabel(Label):
    """Word-wrapped rich text. It hides when empty, unless ``line_count`` reserves its height."""

    def __init__(self, markup: str = "", line_count: int = 0) -> None:
        super().__init__(value=markup)
        self._line_count = line_count
        if line_count:
            self.native.setFixedHeight(line_count * _LINE_HEIGHT + _PADDING)
            self.native.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.native.setTextFormat(Qt.TextFormat.RichText)
        self.native.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        height = QSizePolicy.Policy.Fixed if line_count else QSizePolicy.Policy.Minimum
        self.native.setSizePolicy(QSizePolicy(QSizePolicy.Policy.Ignored, height))
        self.native.setWordWrap(True)
        self.native.setHidden(not (markup or line_count))

    def set_text(self, text: str, colour: str | None = None) -> None:
        markup = html.escape(text, quote=False).replace("\n", "<br>")
        self._set_markup(f'<b style="color:{colour}">{markup}</b>' if colour and text else markup)

    def set_legend(self, entries: Iterable[tuple[str, str]]) -> None:
        """Display a swatch and a caption for each (colour, caption) pair."""
        rows = [
            f'<tr><td bgcolor="{colour}" width="22"></td><td>&nbsp;{html.escape(text)}</td></tr>'
            for colour, text in entries
        ]
        self._set_markup(f'<table cellspacing="3">{"".join(rows)}</table>' if rows else "")

    def _set_markup(self, markup: str) -> None:
        self.value = markup
        self.native.setHidden(not (markup or self._line_count))
        if self._line_count:  # The fixed height may clip the text.
            self.native.setToolTip(markup and f"<p>{markup}</p>")


class Tabs(Box):
    """Tabbed pages of controls, which scroll vertically."""

    def __init__(self, pages: Pages) -> None:
        contents = [Box(widgets=widgets, labels=False) for widgets in pages.values()]
        super().__init__(widgets=contents, labels=False)
        self.margins, self._titles, self._tab_widget = (0, 0, 0, 0), [*pages], QTabWidget()
        for title, content in zip(pages, contents, strict=True):
            content.margins = (4, 6, 4, 4)
            content.native.layout().addStretch()
            self._tab_widget.addTab(VerticalScrollArea(content.native), title)
        self._tab_widget.setStyleSheet(COMPACT_TAB_STYLE)
        self.native.layout().addWidget(self._tab_widget)

    @property
    def current_title(self) -> str:
        return self._titles[self._tab_widget.currentIndex()]

    def select_page(self, title: str) -> None:
        self._tab_widget.setCurrentIndex(self._titles.index(title))


class FilterControls:
    """The options of `filter_nuclei`."""

    def __init__(self) -> None:
        tooltip = "In µm², or in pixels if the pixel size is unknown."
        self.min_area = create_optional_number("Smallest area", "any", tooltip, maximum=1e6, step=1)
        self.max_area = create_optional_number("Largest area", "any", tooltip, maximum=1e6, step=1)
        self.min_membership = create_optional_number(
            "Least membership", "any", "Leave out doubtful outlines.", maximum=1, step=0.05
        )
        self.keep_edge = CheckBox(
            text="Keep edge nuclei", value=True, tooltip="Those that the image's edge cuts."
        )
        self.limits = self.min_area, self.max_area, self.min_membership

    def get_options(self) -> dict[str, Any]:
        return {
            "min_area": self.min_area.value or None,
            "max_area": self.max_area.value or None,
            "min_membership": self.min_membership.value or None,
            "keep_edge": self.keep_edge.value,
        }


class _LayerComboBox(ComboBox):
    auto_select: Callable[[Layer], bool] | None = None

    def reset_choices(self, *_: object) -> None:
        previous = self.choices if self.auto_select else ()
        super().reset_choices()
        for layer in self.choices:
            if self.auto_select and layer not in previous and self.auto_select(layer):
                self.value = layer


def create_layer_combo(
    viewer: ViewerModel,
    label: str,
    tooltip: str,
    accepts: Callable[[Layer], bool],
    auto_select: Callable[[Layer], bool] = lambda _: True,
    fixed_choices: Sequence[str] = (),
) -> ComboBox:
    """Create a menu of ``fixed_choices`` and the layers for which ``accepts`` is true.

    A new layer becomes the menu's value if ``auto_select`` is true for it.
    """

    def list_choices(_: object) -> list[tuple[str, object]]:
        layers = [(layer.name, layer) for layer in viewer.layers if accepts(layer)]
        return [*((name, name) for name in fixed_choices), *layers]

    combo = _LayerComboBox(label=label, tooltip=tooltip, choices=list_choices)
    combo.auto_select = auto_select
    policy = combo.native.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
    combo.native.setSizeAdjustPolicy(policy)
    combo.native.setMinimumContentsLength(14)  # Long names must not widen the dock.
    if viewer.layers.selection.active in combo.choices and not fixed_choices:
        combo.value = viewer.layers.selection.active
    return combo


def create_modality_combo() -> ComboBox:
    return ComboBox(
        label="Image type",
        choices=[
            ("automatic", None),
            ("Bright field", "brightfield"),
            ("Fluorescence", "fluorescence"),
        ],
        tooltip="Fluorescence is measured channel by channel, in the file's own values.",
    )


def create_optional_number(
    label: str, placeholder: str, tooltip: str, *, maximum: float, step: float
) -> FloatSpinBox:
    """Create a spin box that displays ``placeholder`` while its value is 0."""
    box = FloatSpinBox(label=label, tooltip=tooltip, max=maximum, step=step)
    box.native.setDecimals(0 if step >= 1 else 4)
    box.native.setSpecialValueText(placeholder)
    return box


def create_line_edit(label: str, placeholder: str, tooltip: str) -> LineEdit:
    edit = LineEdit(label=label, tooltip=tooltip)
    edit.native.setPlaceholderText(placeholder)
    return edit


def create_table(tooltip: str) -> Table:
    """Create a read-only table that displays strings verbatim."""
    table = Table(tooltip=tooltip)
    table.read_only = True
    # magicgui's delegate would reformat "0.07" as "7.000e-02".
    table.native.setItemDelegate(QStyledItemDelegate(table.native))
    return table


def create_form(*widgets: Widget) -> Box:
    """Stack ``widgets`` vertically, each with its label on the left."""
    form, texts = _remove_margins(Container(widgets=widgets)), {w.label for w in widgets}
    # magicgui measures labels before napari's style sets their font, so they would be misaligned.
    for label in form.native.findChildren(QLabel):
        if label.text() in texts:
            label.setFixedWidth(_LABEL_WIDTH)
    return form


def create_column(*widgets: Widget) -> Box:
    return _remove_margins(Container(widgets=widgets, labels=False))


def create_row(*widgets: Widget) -> Box:
    return _remove_margins(Container(widgets=widgets, labels=False, layout="horizontal"))


def _remove_margins(container: Box) -> Box:
    container.margins = (0, 0, 0, 0)
    return container


def get_path(control: FileEdit) -> Path | None:
    """Return the control's path, or None if it is empty."""
    text = control.line_edit.value.strip()
    return Path(text).expanduser() if text else None


def prompt_open_path(caption: str, patterns: str) -> Path | None:
    dialog = QFileDialog(QApplication.activeWindow(), caption, filter=patterns)
    dialog.setFileMode(QFileDialog.FileMode.ExistingFile)
    return _run_dialog(dialog)


def prompt_save_path(caption: str, layer: Layer | None, ending: str) -> Path | None:
    """Prompt for a path. The default file name is the name of ``layer``, then ``ending``."""
    prefix = "" if layer is None else re.sub(r'[\\/:*?"<>|.]', "_", layer.name) + " "
    suffix = Path(ending).suffix
    dialog = QFileDialog(QApplication.activeWindow(), caption, filter=f"*{suffix}")
    dialog.setDefaultSuffix(suffix)
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.selectFile(prefix + ending)
    return _run_dialog(dialog)


def prompt_directory(caption: str) -> Path | None:
    dialog = QFileDialog(QApplication.activeWindow(), caption)
    dialog.setFileMode(QFileDialog.FileMode.Directory)
    return _run_dialog(dialog)


def _run_dialog(dialog: QFileDialog) -> Path | None:
    return Path(dialog.selectedFiles()[0]) if dialog.exec() else None
