"""Timings beside peer libraries, and accuracy on public data. Run with ``make bench``."""
