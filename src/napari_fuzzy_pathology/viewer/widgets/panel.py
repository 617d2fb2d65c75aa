"""The base of all panels: observes the viewer model, and runs one background task at a time."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from magicgui.widgets import ProgressBar, PushButton, Widget
from napari.components import ViewerModel
from napari.layers import Layer
from napari.utils.events import EventEmitter
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QSizePolicy

from ...errors import InputError, describe
from ...progress import Progress, explained
from ..background import BackgroundTask
from ..model import get_layer_model
from .controls import Box, Tabs, TextLabel, create_row, prompt_save_path
from .docking import merge_dock_tabs

_POLL_INTERVAL_MS = 15
_PROGRESS_BAR_HEIGHT, _MIN_HEIGHT = 6, 150
_ERROR_COLOUR = "#e8700a"  # Readable in both themes.


class _Job(NamedTuple):
    task: BackgroundTask
    source: Layer | None
    on_result: Callable[[Any], str]
    is_preview: bool


class Panel(Box):
    """A main button with progress, Cancel and a status line, above tabs of controls.

    A subclass creates its controls, calls `build_layout`, and overrides `run` and `refresh`.
    """

    def __init__(self, viewer: ViewerModel, run_text: str, run_tooltip: str) -> None:
        super().__init__(labels=False)
        self.viewer, self.model = viewer, get_layer_model(viewer)
        self.run_button = self.create_button(run_text, run_tooltip, self.run)
        self.cancel_button = PushButton(text="Cancel", tooltip="Stop, and change nothing.")
        self.cancel_button.clicked.connect(lambda: self.cancel())
        self.progress_bar = ProgressBar(max=1000)
        self.status = TextLabel(line_count=3)
        self._job: _Job | None = None
        self._queue: list[Callable[[], object]] = []
        self._subscriptions: list[tuple[EventEmitter, Callable[..., None]]] = []
        self._poll_timer = QTimer(self.native)
        self._poll_timer.timeout.connect(self._poll_job)
        BackgroundTask(self.load_dependencies)

    def run(self) -> None:
        """Handle the main button."""
        raise NotImplementedError

    def refresh(self) -> None:
        """Update the controls after a change to the model."""

    @staticmethod
    def load_dependencies(progress: Progress) -> None:
        """Import and compile, off the GUI thread, what the first run will need."""
        import_module("..showing", __package__)

    @property
    def is_busy(self) -> bool:
        return self._job is not None

    @property
    def is_previewing(self) -> bool:
        return self._job is not None and self._job.is_preview

    @property
    def is_closed(self) -> bool:
        return self.native.parent() is None

    def build_layout(self, header: list[Widget], tabs: Tabs, footer: Sequence[Widget] = ()) -> None:
        """Lay out the panel, and start observing the model."""
        self.tabs, bar = tabs, self.progress_bar.native
        policy = bar.sizePolicy()
        policy.setRetainSizeWhenHidden(True)
        bar.setSizePolicy(policy)
        bar.setTextVisible(False)
        bar.setFixedHeight(_PROGRESS_BAR_HEIGHT)
        self.run_button.native.setStyleSheet("font-weight: bold;")
        buttons = create_row(self.run_button, self.cancel_button)
        buttons.native.layout().setStretch(0, 1)
        self.extend([*header, buttons, self.progress_bar, self.status, tabs, *footer])
        self.margins = (6, 4, 6, 4)
        self.native.layout().setSpacing(4)
        self.native.layout().setStretchFactor(tabs.native, 1)
        self.native.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        # napari stacks docks before they become tabs, and would enlarge the window to fit them.
        self.native.setMinimumHeight(_MIN_HEIGHT)
        dock_timer = QTimer(self.native)  # It fires after napari has docked the panel.
        dock_timer.setSingleShot(True)
        dock_timer.timeout.connect(self._on_docked)
        dock_timer.start(0)
        self.native_parent_changed.connect(self._on_parent_changed)
        self.connect_until_closed(self.model.changed, self._on_model_changed)
        self._set_job(None)
        self.refresh()

    def connect_until_closed(self, emitter: EventEmitter, callback: Callable[..., None]) -> None:
        """Subscribe to an emitter that outlives the panel."""
        emitter.connect(callback)
        self._subscriptions.append((emitter, callback))

    def create_button(self, text: str, tooltip: str, action: Callable[[], object]) -> PushButton:
        """Create a button that passes ``action`` to `run_when_idle`."""
        button = PushButton(text=text, tooltip=tooltip)
        button.clicked.connect(lambda: self.run_when_idle(action))
        return button

    def run_when_idle(self, action: Callable[[], object]) -> None:
        """Call ``action`` now, or queue it once behind the running task."""
        if not self.is_busy or self.is_previewing:
            with self.report_errors():
                action()
        elif action not in self._queue:
            self._queue.append(action)

    def start_task[Result](
        self,
        source: Layer | None,
        function: Callable[[Progress], Result],
        on_result: Callable[[Result], str],
        *,
        is_preview: bool = False,
    ) -> None:
        """Run ``function`` off the GUI thread, unless a task other than a preview is running.

        Parameters
        ----------
        source
            The task is cancelled if this layer is removed.
        on_result
            Receives the result on the GUI thread, and returns the status text.
        is_preview
            A preview shows no progress, leaves Run enabled, and is cancelled by the next task.
        """
        if self._job:
            if not self._job.is_preview:
                return
            self._job.task.cancel()
        task = BackgroundTask(function)
        self.native.destroyed.connect(task.cancel)
        self._set_job(_Job(task, source, on_result, is_preview))
        self._poll_timer.start(_POLL_INTERVAL_MS)

    def save_file(
        self, caption: str, layer: Layer | None, ending: str, write: Callable[[Path], object]
    ) -> None:
        """Prompt for a path with `prompt_save_path`, and call ``write`` off the GUI thread."""
        if path := prompt_save_path(caption, layer, ending):
            self.start_task(None, lambda _: write(path), lambda _: f"Saved {path.name}.")

    def cancel(self, message: str = "Cancelled.") -> None:
        """Cancel the running task and the queued actions."""
        self._queue.clear()
        if self._job:
            self._job.task.cancel()
            self._set_job(None)
            self.status.set_text(message)

    @contextmanager
    def report_errors(self) -> Iterator[None]:
        """Catch any exception, and display it in the status line."""
        try:
            yield
        except Exception as error:
            if not isinstance(error, InputError | OSError):
                logging.getLogger(__name__).exception("Unexpected failure")
            self.status.set_text(describe(error), _ERROR_COLOUR)

    def _set_job(self, job: _Job | None) -> None:
        self._job = job
        shows_progress = job is not None and not job.is_preview
        self.run_button.enabled = not shows_progress
        self.cancel_button.enabled = shows_progress
        self.progress_bar.native.setHidden(not shows_progress)

    def _poll_job(self) -> None:
        job = self._job
        if job is None:
            self._poll_timer.stop()
        elif job.source is not None and job.source not in self.viewer.layers:
            self.cancel("Stopped, because the layer was closed.")
        elif job.task.future.done():
            self._set_job(None)
            with self.report_errors():
                self.status.set_text(job.on_result(job.task.future.result()))
            while self._queue and not self.is_busy:
                self.run_when_idle(self._queue.pop(0))
        elif not job.is_preview:
            bar = self.progress_bar.native
            bar.setValue(round(job.task.fraction * bar.maximum()))
            self.status.set_text(f"{explained(job.task.step)}…{job.task.format_remaining_time()}")

    def _on_model_changed(self) -> None:
        self.reset_choices()
        self.refresh()

    def _on_docked(self) -> None:
        merge_dock_tabs(self.native)

    def _on_parent_changed(self) -> None:
        if self.is_closed:
            self.cancel()
            while self._subscriptions:
                emitter, callback = self._subscriptions.pop()
                emitter.disconnect(callback)


class Stepper(Box):
    """Previous and Next buttons over a sequence.

    ``show_item`` displays the item at an index, and returns its description.
    """

    def __init__(
        self,
        panel: Panel,
        item_name: str,
        show_item: Callable[[int], str],
        next_text: str = "Next unsure",
    ) -> None:
        self.previous_button = panel.create_button(
            "Previous", f"Go back to the last {item_name}.", self.select_previous
        )
        self.next_button = panel.create_button(
            next_text, f"Go to the next {item_name}.", self.select_next
        )
        self.caption = TextLabel(line_count=1)
        buttons = create_row(self.previous_button, self.next_button)
        super().__init__(widgets=[buttons, self.caption], labels=False)
        self.margins = (0, 0, 0, 0)
        self._show_item = show_item
        self.reset(0)

    def reset(self, item_count: int, current_index: int = -1) -> None:
        self._item_count = item_count
        self._set_index(current_index)
        self.caption.set_text("")

    def select_next(self) -> None:
        self._select_item(self._current_index + 1)

    def select_previous(self) -> None:
        self._select_item(self._current_index - 1)

    def _select_item(self, index: int) -> None:
        if 0 <= index < self._item_count:
            self._set_index(index)
            description = self._show_item(index)
            self.caption.set_text(f"{index + 1:,} of {self._item_count:,}: {description}")

    def _set_index(self, index: int) -> None:
        self._current_index = index
        self.previous_button.enabled = index > 0
        self.next_button.enabled = index + 1 < self._item_count
