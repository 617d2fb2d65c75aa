"""Layers, panels and samples. Only this package imports napari, magicgui and Qt."""
