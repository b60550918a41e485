"""`fit` with its default method on the public tasks."""

from pymc_mogp import fit
from tests.benchmarks.harness import Figure, duration
from tests.benchmarks.public_tasks import tasks, timed


def run(data):
    for task in [task for task in tasks(data) if task.transform is None] if data else ():
        result, seconds, processor = timed(fit, **task.arguments, random_seed=1, progressbar=False)
        name = {"nuts": "NUTS", "laplace": "Laplace"}[result.method]
        yield from task.figures(result, name)
        yield Figure(f"{task.name}, {name}: checks", result._diagnostics.verdict, "converged", result.converged)
        time = f"{duration(seconds)} ({duration(processor)})"
        yield Figure(f"{task.name}, {name}: time (processor time)", time, "120 s on two cores", seconds < 120)
