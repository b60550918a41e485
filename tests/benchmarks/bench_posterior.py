"""Effective samples a second for the whole job, from building the model to the trace, on three public data sets.

All sides sample one posterior: a Matérn 3/2 kernel, an LKJ correlation, and a half-normal scale and noise an output.
"""

import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from arviz_stats.base import array_stats

import pymc_mogp
from tests.benchmarks.harness import Row, duration, in_new_process
from tests.benchmarks.works import Work

CHAINS, DRAWS = 2, 1000
SETS = {
    "spin rates": ("spin_rates_top5.csv", "x", "output_idx"),
    "Australian temperatures": ("victoria.csv.gz", "year", "output"),
    "lynx and hare pelts": ("lynx_hare.csv", "year", "output"),
}


def read(data, name):
    file, time, output = SETS[name]
    frame = pd.read_csv(Path(data) / file)
    frame = frame.query("fold == 0 and split == 'train'") if "fold" in frame else frame
    frame = frame if "y" in frame else frame.melt(time, var_name=output, value_name="y")
    x = frame[time]
    return Work.from_table(("Matern32",), (x - x.min()) / np.ptp(x), frame[output].to_numpy(), frame.y, 0.1)


def ours(work, draws):
    with pm.Model():
        gp = pymc_mogp.ICM(pm.gp.cov.Matern32(1, pm.LogNormal("ls", np.log(work.ls), 1.5)), work.p, means=0)
        gp.marginal_likelihood("y", work.X, work.y, pm.HalfNormal("noise", shape=work.p))
        posterior = pymc_mogp.sample(draws, chains=CHAINS, random_seed=0, quiet=True)["posterior"]
    return [posterior[name].to_numpy() for name in ("ls", "ICM_B", "noise")]


def stock(work, draws):
    with pm.Model():
        kernel = pm.gp.cov.Matern32(2, pm.LogNormal("ls", np.log(work.ls), 1.5), active_dims=[0])
        root = pm.LKJCholeskyCov("root", n=work.p, eta=1, sd_dist=pm.HalfNormal.dist(2.0, shape=work.p))[0]
        coupling = pm.gp.cov.Coregion(2, B=pm.Deterministic("B", root @ root.T), active_dims=[1])
        noise = pm.HalfNormal("noise", shape=work.p)[work.X[:, 1].astype(int)]
        pm.gp.Marginal(cov_func=kernel * coupling).marginal_likelihood("y", work.X, work.y, pm.gp.cov.WhiteNoise(noise))
        options = {"tune": min(draws, 400), "cores": CHAINS, "compute_convergence_checks": False}
        posterior = pm.sample(draws, chains=CHAINS, random_seed=0, quiet=True, **options)["posterior"]
    return [posterior[name].to_numpy() for name in ("ls", "B", "noise")]


def numpyro_tinygp(work, draws):
    import jax
    import numpyro
    import tinygp
    from numpyro import distributions as dist

    from tests.benchmarks.peers import Coregionalized

    X = work.X[:, 0], work.X[:, 1].astype(int)

    def model():
        kernel = tinygp.kernels.quasisep.Matern32(numpyro.sample("ls", dist.LogNormal(np.log(work.ls), 1.5)))
        scale = numpyro.sample("scale", dist.HalfNormal(np.full(work.p, 2.0)))
        root = scale[:, None] * numpyro.sample("root", dist.LKJCholesky(work.p))
        noise = numpyro.sample("noise", dist.HalfNormal(np.ones(work.p)))
        coupled = Coregionalized(kernel, numpyro.deterministic("B", root @ root.T))
        gp = tinygp.GaussianProcess(coupled, X, diag=noise[X[1]] ** 2, assume_sorted=True)
        numpyro.factor("y", gp.log_probability(work.y))

    sizes = {"num_warmup": min(draws, 400), "num_samples": draws, "num_chains": CHAINS}
    run = numpyro.infer.MCMC(numpyro.infer.NUTS(model), progress_bar=False, **sizes)
    run.run(jax.random.key(0))
    return [np.asarray(run.get_samples(group_by_chain=True)[name]) for name in ("ls", "B", "noise")]


def job(side, data, name, draws):
    """The seconds after the imports, the smallest ESS, and each variable's mean and sd."""
    import nutpie  # noqa: F401

    if side == "numpyro_tinygp":
        import numpyro  # noqa: F401

        import tests.benchmarks.peers  # noqa: F401
    work, start = read(data, name), time.perf_counter()
    parts = globals()[side](work, draws)
    seconds, flat = time.perf_counter() - start, np.concatenate([x.reshape(CHAINS, draws, -1) for x in parts], axis=-1)
    ess = array_stats.ess(np.moveaxis(flat, -1, 0)).min()
    return seconds, float(ess), flat.mean(axis=(0, 1)).tolist(), flat.std(axis=(0, 1)).tolist()


def run(data):
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", JAX_NUM_CPU_DEVICES=str(CHAINS))
    sides = {"ours": "`pymc_mogp.sample`", "stock": "stock PyMC", "numpyro_tinygp": "NumPyro with tinygp"}
    for name in SETS if data else ():
        for side in ("ours", "stock"):  # warms the compile cache; JAX keeps none
            in_new_process(job, side, str(data), name, 5)
        found = {side: in_new_process(job, side, str(data), name, DRAWS)[1] for side in sides}
        for _, _, mean, sd in found.values():
            np.testing.assert_array_less(np.abs(np.subtract(mean, found["ours"][2])), 0.5 * np.array(sd))
        rates = {side: ess / seconds for side, (seconds, ess, *_) in found.items()}
        cells = {
            sides[side]: f"{rates[side]:,.1f} ({found[side][1]:,.0f} in {duration(found[side][0])})" for side in sides
        }
        ratio = rates.pop("ours") / max(rates.values())
        work = read(data, name)
        yield Row({"data": f"{name}: {len(work.y)} values of {work.p} outputs", **cells, "speed-up": f"{ratio:.0f}×"})
