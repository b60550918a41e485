"""Runs of the solver: from the guess, from other starts if that one is lost, and on refined points."""

from collections.abc import Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np

from pymc_mogp.cov.stacked import Kernel
from pymc_mogp.dynamics.pde.collocation import Collocation, Iterate, Pace, march, meet_conditions
from pymc_mogp.dynamics.pde.field import Field, UnknownPrior
from pymc_mogp.dynamics.pde.rows import Rows, Scales, spread
from pymc_mogp.dynamics.pde.verdict import LOST, Verdict, judge

MAX_ROWS, MAX_VALUES = 4000, 8000
SHORT_STEP = 1 / 30  # of `dt`, on a retry
RESUME_NUGGET = 1e-10

Record = dict[str, float]  # a row of the history
RECORDED = ("run", "points", "dt", "residual")


@dataclass(frozen=True)
class Outcome:
    """The best iterate of one run. `resume` is the pace at which to go on from it."""

    field: Field
    X: np.ndarray
    verdict: Verdict
    resume: Pace
    finished: bool
    run: int


def nearest(outcomes: Iterable[Outcome]) -> Outcome:
    return min(outcomes, key=lambda outcome: (bool(outcome.verdict.failure), outcome.verdict.distance))


def too_large(rows: Rows) -> str:
    """Why the dense solver refuses `rows`, or nothing."""
    values = len(rows.points) * max(len(rows.problem.orders(name)) for name in rows.problem.outputs)
    if rows.count <= MAX_ROWS and values <= MAX_VALUES:
        return ""
    return (
        f"The problem has {rows.count:,} residuals (points × equations) and {values:,} values of one unknown "
        f"(points × derivatives). The limits are {MAX_ROWS:,} and {MAX_VALUES:,}: use fewer points."
    )


class SteadyStateSearch:
    """Looks for a solution that passes every check."""

    def __init__(self, rows: Rows, kernels: Mapping[str, Kernel], guess: np.ndarray, tol: float, max_steps: int):
        self.rows, self.problem, self.kernels, self.guess = rows, rows.problem, kernels, guess
        self.tol, self.max_steps = tol, max_steps
        self.outcomes: list[Outcome] = []
        self.scales = Scales(self.problem, rows.points, guess)

    def priors(self, values: np.ndarray) -> dict[str, UnknownPrior]:
        """Priors with the mean and the magnitude of `values`, ``(outputs, points)``."""
        rows = zip(self.problem.outputs, values, self.scales.magnitudes(values), strict=True)
        return {u: UnknownPrior(self.kernels[u], self.problem.orders(u), v.mean(), size**2) for u, v, size in rows}

    def starts(self, collocation: Collocation, dt: float, resume: Pace | None) -> Iterator[tuple[Iterate, Pace]]:
        """Functions and paces to start from, in the order tried."""
        guess = collocation.fit(self.guess)
        if resume:
            yield guess, resume
        yield guess, Pace(dt)
        if self.outcomes and not (self.problem.evolve or self.rows.inequality.any()):
            return  # nothing would tell the wanted solution from any other that a new start finds
        if self.outcomes and (bent := meet_conditions(collocation, guess)) is not guess:
            yield bent, Pace(dt)
        # A flat guess gives no direction to a drift that depends on the slope, and keeps every symmetry.
        points, evolving = self.rows.points, self.problem.evolve.values()
        ramp = np.mean((points - points.mean(axis=0)) / np.ptp(points, axis=0), axis=1)
        moved = [name in evolving or not evolving for name in self.problem.outputs]
        for shape in (ramp / 2, -ramp / 2, np.full_like(ramp, 0.1)):
            shift = np.outer(moved * self.scales.magnitudes(self.guess), shape)
            yield collocation.fit(self.guess + shift), Pace(dt * SHORT_STEP)

    def steps(self, dt: float, resume: Pace | None, refine: int) -> Iterator[Record]:
        """Do the search, yielding each step's record."""
        yield from self.explore(dt, resume)
        latest = nearest([o for o in self.outcomes if not o.verdict.unstable] or self.outcomes)
        for _ in range(refine):
            rows = Rows(self.problem, np.vstack([latest.X, latest.verdict.worst[: 1 + len(latest.X) // 3]]))
            if not latest.verdict.failure or latest.verdict.unstable or too_large(rows):
                return
            latest = yield from self.go_on(latest, rows)

    def explore(self, dt: float, resume: Pace | None) -> Iterator[Record]:
        """Try one start after another, until a run ends near a solution."""
        collocation, undefined = Collocation(self.rows, self.priors(self.guess)), []
        for start, pace in self.starts(collocation, dt, resume):
            if (bad := self.rows.undefined(start.z)).size:
                undefined.append(bad[0])
                continue
            latest = yield from self.run(collocation, start, pace)
            if latest.finished and latest.verdict.failure and self.off_centre(latest.field):
                latest = yield from self.go_on(latest, self.rows)
            if not (latest.finished and latest.verdict.failure) or latest.verdict.distance < LOST:
                break
        if not self.outcomes:
            raise ValueError(
                f"The residual or the slope of {self.rows.describe(undefined[0])} is not finite at the "
                "guess. Change the guess, or leave out a singular point."
            )

    def values(self, field: Field, points: np.ndarray) -> np.ndarray:
        return np.array(list(field.at(points, [(u, self.problem.zero) for u in self.problem.outputs]).values()))

    def off_centre(self, field: Field) -> bool:
        """Whether an unknown has ended so far from its prior's mean or magnitude that accuracy suffers."""
        values = self.values(field, field.points)
        return any(
            abs(new.mean - old.mean) > 10 * size or not 1e-4 < new.variance / old.variance < 1e4
            for old, new, size in zip(field.priors.values(), self.priors(values).values(), spread(values), strict=True)
        )

    def go_on(self, outcome: Outcome, rows: Rows) -> Generator[Record, None, Outcome]:
        """Run on from `outcome` at `rows`, with priors centred on it."""
        values = self.values(outcome.field, rows.points)
        collocation = Collocation(rows, self.priors(values))
        if rows.undefined((start := collocation.fit(values)).z).size:
            return outcome
        return (yield from self.run(collocation, start, outcome.resume))

    def run(self, collocation: Collocation, start: Iterate, pace: Pace) -> Generator[Record, None, Outcome]:
        """March from `start`, and judge the iterate with the smallest residual."""
        X, tracked, best = collocation.rows.X, self.tracked(collocation, start), None
        for step in islice(march(collocation, start, pace, self.scales, self.tol), self.max_steps):
            before, tracked = tracked, self.tracked(collocation, step.iterate)
            yield (
                dict(zip(RECORDED, (len(self.outcomes), len(X), step.pace.dt, step.residual), strict=True))
                | dict(zip(self.problem.outputs, step.change, strict=True))
                | {name: np.abs(now - before[name]).max() / spread(now) for name, now in tracked.items()}
            )
            if best is None or step.residual <= best.residual:
                best = step
        assert best is not None
        verdict = judge(collocation, best.iterate, self.scales, self.tol)
        resume = Pace(best.pace.dt, max(best.pace.nugget, RESUME_NUGGET))
        field = collocation.field(best.iterate.weights)
        self.outcomes.append(Outcome(field, X, verdict, resume, step.last, len(self.outcomes)))
        return self.outcomes[-1]

    def tracked(self, collocation: Collocation, iterate: Iterate) -> dict[str, np.ndarray]:
        X = collocation.rows.X
        z = self.problem.named(iterate.z[:, : len(X)])
        return {name: value for terms in self.problem.tracked for name, value in terms.values(X, z).items()}
