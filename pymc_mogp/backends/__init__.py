"""Running numerical routines inside PyTensor graphs, on Numba, C and JAX."""

import numpy as np

from pymc_mogp.backends import to_numba  # noqa: F401  (registers the Ops)

# Once a large block has been freed, glibc keeps freed memory for reuse. Until then every gradient of a
# mid-sized problem gets its pages from the system anew, which takes a third of its time.
np.empty(4_000_000)
