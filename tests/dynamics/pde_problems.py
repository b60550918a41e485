"""PDE systems with known solutions, for the tests and the benchmark of `solve_pde`."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.integrate import solve_ivp

from pymc_mogp import Box
from pymc_mogp.cov import Matern72, Matern92

RHO, DELTA, ALPHA, GAMMA = 0.05, 0.05, 0.3, 2.0
K_STAR = (ALPHA / (RHO + DELTA)) ** (1 / (1 - ALPHA))
C_STAR = K_STAR**ALPHA - DELTA * K_STAR
CAPITAL = Box(np.log([0.01 * K_STAR, 2 * K_STAR]))
CONSTANT_GUESS = {"V": -18.0, "c": 1.5}
KERNELS = {
    "Matérn 9/2": Matern92(1, ls=np.log(200)),
    "short Matérn 9/2": Matern92(1, ls=np.log(200) / 2),
    "Matérn 7/2": Matern72(1, ls=np.log(200)),
    "Matérn 5/2": pm.gp.cov.Matern52(1, ls=np.log(200)),
    "ExpQuad": pm.gp.cov.ExpQuad(1, ls=np.log(200) / 4),
}


@dataclass
class Case:
    """Arguments of `solve_pde`, and the true unknowns at the points `X`."""

    arguments: dict
    X: np.ndarray
    truth: dict
    relative: bool = True

    def error(self, solution):
        found = solution.predict(self.X)
        return max(
            np.max(np.abs(found[name].values - true) / (np.abs(true) if self.relative else 1))
            for name, true in self.truth.items()
        )


def utility(c, gamma=GAMMA):
    return c ** (1 - gamma) / (1 - gamma)


def consumption(u, slope, income, gamma=GAMMA):
    V, c = u["V"], u["c"]
    return {"hjb": utility(c, gamma) + slope * (income - c) - RHO * V, "policy": c**-gamma - slope}


def growth_equations(u, x, gamma=GAMMA):
    k = pt.exp(x[:, 0])
    return consumption(u, u["V"].d(0) / k, k**ALPHA - DELTA * k, gamma)


def increasing_growth_equations(u, x):
    return growth_equations(u, x) | {"increasing": u["c"].d(0) >= 0}


def growth_path(k, stable=True):
    """V and c on a saddle path of problem G, from the Euler equation. Both paths solve the equations."""

    def slope(k, c):
        return c * (ALPHA * k ** (ALPHA - 1) - DELTA - RHO) / GAMMA / (k**ALPHA - DELTA * k - c)

    curvature = C_STAR * ALPHA * (1 - ALPHA) * K_STAR ** (ALPHA - 2) / GAMMA
    start = RHO / 2 + (1 if stable else -1) * np.sqrt(RHO**2 / 4 + curvature)
    c = np.empty(len(k))
    for side, end in [(k < K_STAR, k.min()), (k >= K_STAR, k.max())]:
        step = 1e-6 * np.sign(end - K_STAR)
        path = solve_ivp(
            slope,
            (K_STAR + step, end),
            [C_STAR + start * step],
            "DOP853",
            rtol=1e-12,
            atol=0,
            dense_output=True,
        )
        c[side] = path.sol(k[side])[0]
    return {"V": (utility(c) + c**-GAMMA * (k**ALPHA - DELTA * k - c)) / RHO, "c": c}


def growth_arguments(n, gamma):
    def output(x):
        return np.exp(ALPHA * x[:, 0])

    return dict(
        equations=lambda u, x: growth_equations(u, x, gamma),
        X=CAPITAL.grid(n),
        outputs=["V", "c"],
        guess={"V": lambda x: utility(output(x), gamma) / RHO, "c": output},
        evolve={"hjb": "V"},
    )


def growth(n=50):
    """G: neoclassical growth over log capital, pinned at the steady state."""
    pin = (np.log(K_STAR), lambda u, x: {"V": u["V"] - utility(C_STAR) / RHO, "c": u["c"] - C_STAR})
    X = CAPITAL.grid(201)
    return Case(growth_arguments(n, GAMMA) | {"conditions": [pin]}, X, growth_path(np.exp(X[:, 0])))


def linear_growth(n=50):
    """G′: the same with γ = α, where consumption is linear in capital, and with no pins."""
    X = CAPITAL.grid(201)
    k, phi = np.exp(X[:, 0]), (RHO + DELTA * (1 - ALPHA)) / ALPHA
    truth = {"V": phi**-ALPHA * (k ** (1 - ALPHA) / (1 - ALPHA) + 1 / RHO), "c": phi * k}
    return Case(growth_arguments(n, ALPHA), X, truth)


def saving(n=50):
    """S: saving with a borrowing limit, over the square root of assets."""
    r, y = 0.045, 0.1
    g, T = (RHO - r) / GAMMA, np.linspace(0, 100, 201)
    c = y * np.exp(g * T)
    a = y * ((np.exp(g * T) - np.exp(-r * T)) / (r + g) - (1 - np.exp(-r * T)) / r)
    arguments = dict(
        equations=lambda u, x: consumption(u, u["V"].d(0) / (2 * x[:, 0]), r * x[:, 0] ** 2 + y),
        X=np.linspace(0, np.sqrt(a[-1]), n + 1)[1:],
        outputs=["V", "c"],
        guess={"V": lambda x: utility(y + 0.05 * x[:, 0] ** 2) / RHO, "c": lambda x: y + 0.05 * x[:, 0] ** 2},
        conditions=[(0.0, lambda u, x: {"V": u["V"] + 1 / (y * RHO), "c": u["c"] - y})],
        evolve={"hjb": "V"},
    )
    return Case(arguments, np.sqrt(a), {"V": (utility(c) + c**-GAMMA * (r * a + y - c)) / RHO, "c": c})


def regimes(n=40):
    """M: portfolio choice in two regimes, over log wealth."""
    h, box = {"bear": 424.858211, "bull": 400.739808}, Box(np.log([0.5, 5]))

    def hjb(V, other, x, r, theta, rate):
        spending = GAMMA / (1 - GAMMA) * (pt.exp(-x[:, 0]) * V.d(0)) ** (1 - 1 / GAMMA)
        risk = theta**2 * V.d(0) ** 2 / (2 * (V.d(0) - V.d(0, 0)))
        return spending + r * V.d(0) + risk + rate * (other - V) - RHO * V

    arguments = dict(
        equations=lambda u, x: {
            "bear": hjb(u["bear"], u["bull"], x, 0.02, 0.2, 0.3),
            "bull": hjb(u["bull"], u["bear"], x, 0.04, 0.4, 0.5),
        },
        X=box.grid(n),
        outputs=list(h),
        cov_func=Matern92(1, ls=2 * np.log(10)),
        guess=lambda x: utility(RHO * np.exp(x[:, 0])) / RHO / 2,
        conditions=[(box.boundary(2), lambda u, x: {i: u[i] + h[i] * pt.exp(-x[:, 0]) for i in h})],
        evolve={i: i for i in h},
    )
    X = box.grid(201)
    return Case(arguments, X, {i: -h[i] * np.exp(-X[:, 0]) for i in h})


def control(n=20):
    """H: a viscous Hamilton-Jacobi equation on the unit square."""
    box, pi = Box((0, 1), (0, 1)), np.pi

    def exact(x, y, m):
        return m.sin(pi * x) * m.sin(pi * y) + y**2 * m.sin(2 * pi * x) / 2

    def equations(u, points):
        V, x, y = u["V"], points[:, 0], points[:, 1]
        along_x = pi * pt.cos(pi * x) * pt.sin(pi * y) + pi * y**2 * pt.cos(2 * pi * x)
        along_y = pi * pt.sin(pi * x) * pt.cos(pi * y) + y * pt.sin(2 * pi * x)
        laplacian = -2 * pi**2 * pt.sin(pi * x) * pt.sin(pi * y) + (1 - 2 * pi**2 * y**2) * pt.sin(2 * pi * x)
        cost = exact(x, y, pt) - 0.2 * laplacian + (along_x**2 + along_y**2) / 2
        return {"hjb": 0.2 * (V.d(0, 0) + V.d(1, 1)) - (V.d(0) ** 2 + V.d(1) ** 2) / 2 + cost - V}

    arguments = dict(
        equations=equations,
        X=box.grid(n),
        outputs=["V"],
        cov_func=pm.gp.cov.ExpQuad(2, ls=0.3),
        guess=0.0,
        conditions=[(box.boundary(n), lambda u, x: {"edge": u["V"] - exact(x[:, 0], x[:, 1], pt)})],
        evolve={"hjb": "V"},
    )
    X = box.grid(37)
    return Case(arguments, X, {"V": exact(*X.T, np)}, relative=False)


def coupled(n=16):
    """Two positive unknowns on a square with no boundary condition: the drift points inwards."""
    box = Box((0, 1), (0, 1))

    def exact(x, m):
        return {"p": m.exp(m.sin(2 * x[:, 0]) - x[:, 1] ** 2), "q": 0.2 + x[:, 0] * x[:, 1] + x[:, 1] ** 2}

    def operator(u, x, f, other):
        drift = (0.4 - x[:, 0]) * u.d(f, 0) + 0.5 * (0.6 - x[:, 1]) * u.d(f, 1)
        return drift + 0.05 * (x[:, 0] * (1 - x[:, 0])) ** 2 * u.d(f, 0, 0) - f**2 + 0.2 * (other - f)

    def equations(u, x):
        true = exact(x, pt)
        return {i: operator(u, x, u[i], u[j]) - operator(u, x, true[i], true[j]) for i, j in ["pq", "qp"]}

    arguments = dict(
        equations=equations,
        X=box.grid(n),
        outputs=["p", "q"],
        guess=1.0,
        evolve={"p": "p", "q": "q"},
        positive=["p", "q"],
        refine=2,
    )
    X = box.grid(31)
    return Case(arguments, X, exact(X, np))


CASES = {"G": growth, "G′": linear_growth, "S": saving, "M": regimes, "H": control, "coupled": coupled}
