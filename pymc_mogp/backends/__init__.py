"""Running numerical routines inside PyTensor graphs, on Numba, C and JAX."""

from pymc_mogp.backends import to_numba  # noqa: F401  (registers the Ops)
