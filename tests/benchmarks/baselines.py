"""The standard methods that `fit` is set against, and the choice of the best one for a task.

A method takes the training rows, the test rows of one output without their ``y``, and the task's call of `fit`.
It returns a prediction for each test row.
"""

import itertools
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy import linalg, optimize
from scipy.spatial.distance import cdist
from statsmodels.tsa.arima.model import ARIMA
from statsmodels.tsa.exponential_smoothing.ets import ETSModel
from statsmodels.tsa.forecasting.theta import ThetaModel


def inputs(call):
    return [call["inputs"]] if isinstance(call["inputs"], str) else call["inputs"]


def own(train, test):
    return train[train.output == test.output.iloc[0]]


def season(dates):
    """The number of steps in a season of daily, weekly, monthly or quarterly dates."""
    days = dates.diff().median() / pd.Timedelta(days=1)
    return 7 if days == 1 else round(365.25 / days)


def forecaster(method):
    """Make a method of ``method(y, horizon, period)``, for test rows that follow a regular series."""

    def predict(train, test, call, **options):
        past = own(train, test)
        return method(pd.Series(past.y.to_numpy()), len(test), season(past.date), **options)

    return predict


@forecaster
def seasonal_naive(y, horizon, period):
    return np.resize(y.iloc[-period:], horizon)


@forecaster
def drift(y, horizon, period):
    return y.iloc[-1] + y.diff().mean() * np.arange(1, horizon + 1)


@forecaster
def ets(y, horizon, period, **trend):
    return ETSModel(y, seasonal="add", seasonal_periods=period, **trend).fit(disp=False).forecast(horizon)


@forecaster
def airline(y, horizon, period):
    model = ARIMA(y / y.std(), order=(0, 1, 1), seasonal_order=(0, 1, 1, period))
    return model.fit(cov_type="none").forecast(horizon) * y.std()


@forecaster
def theta(y, horizon, period):
    return ThetaModel(y, period=period, method="additive").fit().forecast(horizon)


def interpolate(known, values, test, call):
    return np.interp(pd.to_numeric(test[call["inputs"]]), pd.to_numeric(known[call["inputs"]]), values)


def interpolation(train, test, call):
    known = own(train, test)
    return interpolate(known, known.y, test, call)


def design(known, test, columns):
    """The known and the test rows of a design matrix with an intercept, dummies and standardised columns."""
    X = pd.concat([known[columns], test[columns]])
    X = pd.get_dummies(X, drop_first=True).to_numpy(float) if columns else np.empty((len(X), 0))
    X = X[:, np.ptp(X[: len(known)], axis=0) > 0]
    X = (X - X[: len(known)].mean(0)) / X[: len(known)].std(0)
    return np.split(np.column_stack([np.ones(len(X)), X]), [len(known)])


def regression(train, test, call, on, residuals=False):
    """Least squares on ``on``: any of "inputs", "covariates" and "outputs", the last where a test row has them."""
    columns = (inputs(call) if "inputs" in on else []) + (call["covariates"] if "covariates" in on else [])
    wide = train.pivot_table("y", inputs(call), "output").drop(columns=test.output.iloc[0])
    wide = wide if "outputs" in on else wide[[]]
    known, test = (rows.join(wide, on=inputs(call)) for rows in (own(train, test), test))
    patterns = pd.Series([tuple(wide.columns[seen]) for seen in test[wide.columns].notna().to_numpy(bool)], test.index)
    guess = pd.Series(np.nan, test.index)
    for others in patterns.unique():
        old, new = known.dropna(subset=list(others)), test[[pattern == others for pattern in patterns]]
        X, Z = design(old, new, [*columns, *others])
        beta = np.linalg.lstsq(X, old.y)[0]
        guess[new.index] = Z @ beta + (interpolate(old, old.y - X @ beta, new, call) if residuals else 0)
    return guess


KERNELS = {
    "exponential": lambda r: np.exp(-r),
    "Matérn 5/2": lambda r: (1 + r + r**2 / 3) * np.exp(-r),
    "squared exponential": lambda r: np.exp(-(r**2) / 2),
}


def kriging(train, test, call, kernel):
    """A GP with a length scale an input, a nugget and a mean linear in the covariates, by maximum likelihood."""
    known = own(train, test)
    X, Z = design(known, test, call.get("covariates", []))
    old, new = (x[:, 1:] for x in design(known, test, inputs(call)))
    y, n = known.y.to_numpy(), len(known)

    def covariance(x, logs):
        return KERNELS[kernel](cdist(x / np.exp(logs[1:]), old / np.exp(logs[1:])))

    def whiten(logs):
        L = linalg.cholesky(covariance(old, logs) + np.exp(logs[0]) * np.eye(n), lower=True)
        A, b = (linalg.solve_triangular(L, v, lower=True) for v in (X, y))
        beta = np.linalg.lstsq(A, b)[0]
        return L, beta, b - A @ beta

    def deviance(logs):
        L, _, left = whiten(logs)
        return n * np.log(left @ left) + 2 * np.log(np.diag(L)).sum()

    starts = [np.r_[nugget, np.full(old.shape[1], scale)] for nugget, scale in [(0, -1.5), (-1, 0), (-3, 1.5)]]
    fits = [optimize.minimize(deviance, start, bounds=[(-12, 6)] + [(-6, 6)] * old.shape[1]) for start in starts]
    logs = min(fits, key=lambda fit: fit.fun).x
    L, beta, left = whiten(logs)
    return Z @ beta + covariance(new, logs) @ linalg.solve_triangular(L.T, left)


def arima_errors(train, test, call, differences):
    """Regression on the covariates, with the orders of its ARIMA errors chosen by AICc."""
    known = own(train, test)
    X, Z = (x[:, 1:] for x in design(known, test, call["covariates"]))
    y, period = known.y.to_numpy() / known.y.std(), season(known.date)
    fits = [
        ARIMA(y, X, (p, differences, q), (P, 0, 0, period)).fit(cov_type="none", method_kwargs={"maxiter": 200})
        for p, q, P in itertools.product(range(3), range(2), range(2))
    ]
    return min(fits, key=lambda fit: fit.aicc).forecast(len(test), exog=Z) * known.y.std()


FORECAST = {
    "seasonal naive": seasonal_naive,
    "drift": drift,
    "ETS": partial(ets, trend="add"),
    "damped ETS": partial(ets, trend="add", damped_trend=True),
    "ETS without a trend": ets,
    "airline ARIMA": airline,
    "theta": theta,
}
FILL = {
    "interpolation": interpolation,
    "regression on the other outputs": partial(regression, on=["outputs"]),
    "regression plus interpolated residuals": partial(regression, on=["outputs"], residuals=True),
}
TEMPORAL = {
    "linear regression": partial(regression, on=["covariates"]),
    "regression with ARMA errors": partial(arima_errors, differences=0),
    "regression with ARIMA errors": partial(arima_errors, differences=1),
}
SPATIAL = {
    "linear regression": partial(regression, on=["covariates"]),
    "linear regression with coordinates": partial(regression, on=["inputs", "covariates"]),
} | {f"regression kriging, {kernel}": partial(kriging, kernel=kernel) for kernel in ["exponential", "Matérn 5/2"]}
EMULATOR = {
    "regression on the inputs": partial(regression, on=["inputs"]),
    "regression on the other outputs": partial(regression, on=["outputs"]),
    "regression on the inputs and the other outputs": partial(regression, on=["inputs", "outputs"]),
} | {f"single-output GP, {kernel}": partial(kriging, kernel=kernel) for kernel in KERNELS}


def methods(task):
    if task["kind"] == "covariates":
        return TEMPORAL if task["call"]["inputs"] == "date" else SPATIAL
    return {"forecast": FORECAST, "short": FILL, "gaps": FILL, "emulator": EMULATOR}[task["kind"]]


def predictions(task, frame):
    """Each method's predictions of the test rows, and its mean absolute error in units of an output's training sd."""
    frame = frame.assign(y=np.log(frame.y) if task["log"] else frame.y).sort_values(inputs(task["call"]))
    guesses, errors = [], []
    for (fold, _), test in frame[frame.split == "test"].groupby(["fold", "output"]):
        train = frame[(frame.fold == fold) & (frame.split == "train")]
        with warnings.catch_warnings(action="ignore"):  # statsmodels warns of its own starting values
            each = {name: f(train, test.drop(columns="y"), task["call"]) for name, f in methods(task).items()}
        guesses.append(pd.DataFrame({name: np.asarray(guess) for name, guess in each.items()}, test.index))
        errors.append(guesses[-1].sub(test.y, axis=0).abs() / own(train, test).y.std())
    guesses = pd.concat(guesses)
    return np.exp(guesses) if task["log"] else guesses, pd.concat(errors).mean(skipna=False)


def with_best(task, frame):
    """Add the method with the least test error: its name to the task, and its predictions to the table."""
    guesses, errors = predictions(task, frame)
    best = errors.idxmin(skipna=False)
    return task | {"baseline": best}, frame.assign(baseline=guesses[best])
