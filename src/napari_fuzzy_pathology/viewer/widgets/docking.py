"""Fit the panels on a small screen: their pages scroll, and their docks share one tab bar."""

from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtWidgets import QDockWidget, QFrame, QMainWindow, QScrollArea, QTabBar, QWidget

COMPACT_TAB_STYLE = "QTabBar::tab { min-width: 0; padding: 3px 5px; }"

_SCROLL_BAR_WIDTH = 16
_DIRECT_CHILDREN = Qt.FindChildOption.FindDirectChildrenOnly


class VerticalScrollArea(QScrollArea):
    """A scroll area whose minimum width follows its content's."""

    def __init__(self, content: QWidget) -> None:
        super().__init__()
        self.setWidgetResizable(True)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setWidget(content)

    def eventFilter(self, watched: QObject | None, event: QEvent | None) -> bool:  # noqa: N802
        content = self.widget()
        if content and event and watched == content and event.type() == QEvent.Type.LayoutRequest:
            self.setMinimumWidth(content.minimumSizeHint().width() + _SCROLL_BAR_WIDTH)
        return super().eventFilter(watched, event)


def merge_dock_tabs(widget: QWidget) -> None:
    """Make the dock of ``widget`` the front tab of the plugin's docks in the same area."""
    dock, window = widget.parentWidget(), widget.window()
    while dock is not None and not isinstance(dock, QDockWidget):
        dock = dock.parentWidget()
    if dock is None or not isinstance(window, QMainWindow):
        return
    dock.setWindowTitle(dock.windowTitle().partition(" (")[0])  # Strip the plugin's name.
    for other in window.findChildren(QDockWidget, options=_DIRECT_CHILDREN):
        is_in_area = window.dockWidgetArea(other) == window.dockWidgetArea(dock)
        is_docked = not (other.isFloating() or other.isHidden())
        if other is not dock and is_in_area and is_docked and other.findChild(VerticalScrollArea):
            window.tabifyDockWidget(other, dock)
            dock.raise_()
            for bar in window.findChildren(QTabBar, options=_DIRECT_CHILDREN):
                bar.setElideMode(Qt.TextElideMode.ElideNone)
                bar.setStyleSheet(COMPACT_TAB_STYLE)
            return
