"""The automatic choice against every solver that applies, on shapes near the places where the best one changes."""

from pymc_mogp.solvers.choice import EXACT
from tests.benchmarks.harness import Figure, Row, duration, gradient, median_time
from tests.benchmarks.works import Work

SERIES, FIELD = ("Matern32",), ("Matern52",)
SHAPES = [
    *(dict(kernels=SERIES, n=n, p=p) for n, p in [(8, 2), (25, 3), (30, 12), (10, 40), (60, 100), (200, 40)]),
    *(
        dict(kernels=SERIES, n=n, p=p, gaps=g)
        for n, p, g in [(12, 4, 0.1), (50, 12, 0.1), (30, 40, 0.03), (150, 40, 0.01)]
    ),
    *(dict(kernels=SERIES, n=n, p=p, shared=False) for n, p in [(8, 4), (6, 12), (5, 40), (15, 40)]),
    dict(kernels=SERIES * 2, n=12, p=12, shared=False),
    *(dict(kernels=FIELD, n=n, p=p, d=2) for n, p in [(10, 2), (250, 1)]),
    *(
        dict(kernels=FIELD, n=n, p=p, d=2, gaps=g)
        for n, p, g in [
            (30, 3, 0.1),
            (60, 4, 0.1),
            (100, 4, 0.3),
            (100, 4, 0.45),
            (60, 12, 0.35),
            (60, 12, 0.5),
            (300, 2, 0.1),
        ]
    ),
]


def run(data):
    worst = 1.0
    for shape in SHAPES:
        work, times = Work.simulate(**shape), {}
        chosen = work.ours()[1]._solver
        for kind in EXACT:
            solver = kind(chosen.structure, chosen.observations)
            if not solver.obstacle() and solver.cost() < 30 * chosen.cost():
                times[kind.name] = median_time(gradient(work.ours(kind.name)[0]), 0.1)
        loss = times[chosen.name] / min(times.values())
        cells = {kind.name: duration(times[kind.name]) if kind.name in times else "" for kind in EXACT}
        cells[chosen.name], worst = f"**{cells[chosen.name]}**", max(worst, loss)
        yield Row({"data": str(work), **cells, "chosen ÷ best": f"{loss:.2f}"})
    yield Figure("the chosen solver's time over the best one's, at worst", f"{worst:.2f}×", "1.5×", worst <= 1.5)
