"""Approximate solving through ``M`` features whose weights are integrated out."""
