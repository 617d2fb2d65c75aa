"""Datasets, augmentation, losses and the trainer, for the nucleus and the tissue networks."""
