"""Running numerical routines inside PyTensor graphs, on Numba, C and JAX."""

from pymc_mogp.backends import machine, to_numba  # noqa: F401  (the second registers the Ops)

machine.keep_freed_memory()
