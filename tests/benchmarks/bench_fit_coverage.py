"""How often `fit`'s default intervals hold held-out values of simulated data. It takes about 10 minutes."""

from tests import tables
from tests.benchmarks.harness import Figure


def run(data):
    share, converged = tables.coverage(50)
    yield Figure("held-out values in 90% intervals, over 50 sets", f"{share:.1%}", "87 to 93%", 0.87 <= share <= 0.93)
    yield Figure("sets in which NUTS converged", f"{sum(converged)} of 50")
