"""The settings that functions, jobs, commands and widgets all start from."""

from typing import Final, Literal

Method = Literal["fcm", "fcmgwo"]
Preset = Literal["default", "published"]
Modality = Literal["brightfield", "fluorescence"]
Compartment = Literal["nucleus", "cytoplasm"]

METHOD: Final = "fcm"
PRESET: Final = "default"
N_CLUSTERS: Final = 3
FUZZINESS: Final = 1.5
"""Of pixel clusters."""
MEDIAN: Final = 5
CLOSING: Final = 5
TILE_SIZE: Final = 224
DIMENSIONS: Final = 8
"""Of a head's embedding."""
NUCLEUS_NETWORK: Final = "default"
HEAD: Final = "tissue"
SHIPPED_HEADS: Final = "tissue", "breast", "breakhis"
ABSTAIN: Final = True
MARKER: Final = "dab"
COMPARTMENT: Final = "nucleus"
DAB_GRADES: Final = 0.15, 0.4, 0.6
"""The lowest optical densities of grades 1, 2 and 3."""
HOTSPOT_SIZE: Final = 500
DEVICE: Final = "auto"
SEED: Final = 0
