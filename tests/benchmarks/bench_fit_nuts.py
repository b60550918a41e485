"""`fit` on the public tasks by NUTS, and by default where that differs. It takes about 10 minutes."""

from pymc_mogp import fit
from tests.benchmarks.harness import Figure, duration
from tests.benchmarks.public_tasks import tasks, timed


def run(data):
    for task in [task for task in tasks(data) if task.transform is None][::-1] if data else ():
        for method in ("nuts", "auto"):
            result, seconds, processor = timed(fit, **task.arguments, method=method, random_seed=1, progressbar=False)
            name = {"nuts": "NUTS", "laplace": "Laplace"}[result.method]
            yield from task.figures(result, name)
            yield Figure(f"{task.name}, {name}: checks", result._diagnostics.verdict, "converged", result.converged)
            time = f"{duration(seconds)} ({duration(processor)})"
            yield Figure(f"{task.name}, {name}: time (processor time)", time, "300 s on two cores", seconds < 300)
            if seconds < 120:  # the default would be NUTS again
                break
