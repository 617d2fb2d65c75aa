"""Fuzzy c-means, grey wolf search, validity indices, and the triplet loss."""
