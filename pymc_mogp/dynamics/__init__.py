"""Outputs coupled by a differential equation."""
