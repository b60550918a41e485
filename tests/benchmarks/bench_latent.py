"""`prior` under a Poisson likelihood: value and gradient beside stock PyMC's latent classes."""

from tests.benchmarks.harness import Figure, Race, duration, gradient, median_time
from tests.benchmarks.works import Work


def run(data):
    work = Work.simulate(("Matern52",), 200, 10, d=2)
    ours = median_time(gradient(work.latent()))
    for peer, target in [("Latent", 20), ("LatentKron", 1)]:
        theirs = median_time(gradient(work.latent(peer)))
        yield Race("`prior`, 10 outputs × 200 2-D inputs", ours, f"`pm.gp.{peer}`", theirs, target)
    short, long = (median_time(gradient(Work.simulate(("Matern32",), n, 4).latent())) for n in (5000, 50_000))
    result = f"{duration(short)}, then {duration(long)}: {long / short:.1f}×"
    yield Figure("`prior`, 4 outputs × 5,000, then 50,000 times", result, "linear", long <= 12 * short)
