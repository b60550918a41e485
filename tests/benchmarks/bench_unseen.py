"""The league's measures on ten tasks that played no part in the choice of the defaults. It takes about 20 minutes."""

from tests.benchmarks.bench_league import table
from tests.benchmarks.unseen_tasks import tasks


def run(data):
    yield from table(tasks())
