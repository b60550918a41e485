"""`fit` with its defaults, so NUTS, on the public tasks. It takes about 10 minutes."""

from pymc_mogp import fit
from pymc_mogp.workflow.sampling import convergence
from tests.benchmarks.harness import Figure, duration
from tests.benchmarks.public_tasks import tasks, timed


def run(data):
    for task in [task for task in tasks(data) if task.transform is None][::-1] if data else ():
        result, seconds, processor = timed(fit, **task.arguments, random_seed=1, progressbar=False)
        found = convergence(result.idata)
        yield from task.figures(result, "NUTS")
        yield Figure(
            f"{task.name}, NUTS: largest `r_hat`, smallest ESS, divergences",
            f"{found.r_hat:.3f}, {found.ess:,.0f}, {found.divergent:.1%}",
            "1.01, under 1%",
            result.converged,
        )
        time = f"{duration(seconds)} ({duration(processor)})"
        yield Figure(f"{task.name}, NUTS: time (processor time)", time, "600 s on two cores", seconds < 600)
