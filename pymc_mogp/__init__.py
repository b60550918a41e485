"""Multi-output Gaussian processes for PyMC."""
