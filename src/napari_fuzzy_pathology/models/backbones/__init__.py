"""Frozen networks that describe tissue: the shipped one, ResNet50, and any timm model."""
