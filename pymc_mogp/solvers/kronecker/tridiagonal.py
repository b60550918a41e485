"""``K = Q T Qᵀ`` with ``T`` tridiagonal, and products with ``Q``, which is never formed.

``Q`` is a product of blocks ``I − V S Vᵀ`` of Householder reflections. The one that starts at row ``k`` of
`reflectors` acts on the indices from ``k + 1``. Applying the blocks to both sides of a symmetric matrix takes
``2n³`` operations, half of what forming ``Q`` and multiplying would.
"""

import numpy as np

from pymc_mogp.backends.lapack import fortran
from pymc_mogp.backends.routine import inner


@inner
def tridiagonalise(K: np.ndarray) -> tuple:
    """Return the diagonal of ``T``, the entries beside it, and ``Q`` as `reflectors` and each block's ``S``."""
    n = len(K)
    width = 16 if n < 512 else 48
    reflectors, diagonal, off, tau = K.copy(), np.empty(n), np.zeros(n), np.empty(n)
    work, info = np.empty((8 if n < 512 else 32) * n), np.empty(1, np.int32)
    fortran("dsytrd", "L", n, reflectors, n, diagonal, off, tau, work, len(work), info)
    S = np.empty(((n + width - 2) // width, width, width))
    for block in range(len(S)):
        k = block * width
        count = min(width, n - k - 1)
        for j in range(k, k + count):
            for i in range(k + 1, j + 2):
                reflectors[j, i] = i > j
        fortran("dlarft", "F", "C", n - k - 1, count, reflectors[k, k + 1 :], n, tau[k:], S[block], width)
    return diagonal, off, (reflectors, S)


@inner
def into_basis(Q: tuple, rows: np.ndarray) -> None:
    """Overwrite each of `rows` with ``Qᵀ`` times it."""
    (reflectors, S), (p, n) = Q, rows.shape
    width = S.shape[1]
    work = np.empty(width * p)
    for block in range(len(S)):
        k = block * width
        m, count, V = n - k - 1, min(width, n - k - 1), reflectors[k, k + 1 :]
        fortran("dlarfb", "L", "T", "F", "C", m, p, count, V, n, S[block], width, rows[0, k + 1 :], n, work, p)


@inner
def out_of_basis(Q: tuple, rows: np.ndarray, M: np.ndarray) -> None:
    """Overwrite each of `rows` with ``Q`` times it, and the upper triangle of symmetric `M` with ``Q M Qᵀ``."""
    (reflectors, S), (p, n) = Q, rows.shape
    width = S.shape[1]
    W, small = np.empty(width * max(n, p)), np.empty(width * width)
    for block in range(len(S) - 1, -1, -1):
        k = block * width
        m, count, V, corner = n - k - 1, min(width, n - k - 1), reflectors[k, k + 1 :], M[k + 1, k + 1 :]
        fortran("dlarfb", "L", "N", "F", "C", m, p, count, V, n, S[block], width, rows[0, k + 1 :], n, W, p)
        fortran("dlarfb", "L", "N", "F", "C", m, k + 1, count, V, n, S[block], width, M[0, k + 1 :], n, W, n)
        # The corner loses V Wᵀ + W Vᵀ, where W = X − V S Vᵀ X / 2 and X = corner · V Sᵀ.
        fortran("dsymm", "L", "L", m, count, 1.0, corner, n, V, n, 0.0, W, n)
        fortran("dtrmm", "R", "U", "T", "N", m, count, 1.0, S[block], width, W, n)
        fortran("dgemm", "T", "N", count, count, m, 1.0, V, n, W, n, 0.0, small, width)
        fortran("dtrmm", "L", "U", "N", "N", count, count, 1.0, S[block], width, small, width)
        fortran("dgemm", "N", "N", m, count, count, -0.5, V, n, small, width, 1.0, W, n)
        fortran("dsyr2k", "L", "N", m, count, -1.0, V, n, W, n, 1.0, corner, n)
