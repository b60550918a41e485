"""Checked data and their layout, and covariance trees read into terms."""
