"""Tables as people bring them, read into the same numbers or refused with the cause."""

import datetime
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from pymc_mogp import fit
from pymc_mogp.data.schema import Roles
from pymc_mogp.data.table import SAMPLE, Table, sample_rows

DAYS = pd.DatetimeIndex(["2021-03-01", "2021-03-02", "2021-03-04", "2021-03-08"], name="date")
WIDE = pd.DataFrame({"date": DAYS, "a": [1.0, 2.0, np.nan, 4.0], "b": [5.0, np.nan, 7.0, 8.0]})
LONG = WIDE.melt("date", var_name="metal", value_name="ppm")
ROWS = [[0, 0, 1], [0, 1, 5], [1, 0, 2], [3, 1, 7], [7, 0, 4], [7, 1, 8]]
AS_LONG = {"outputs": "ppm", "by": "metal"}


def read(frame, inputs="date", outputs=None, by=None, log=False):
    return Table.read(frame, Roles.read(frame, inputs, outputs, by), "log" if log else None)


def dated(values):
    return WIDE.assign(date=values)


SAME_AS_WIDE = {
    "plain": WIDE,
    "seconds": dated(DAYS.as_unit("s")),
    "nanoseconds": dated(DAYS.as_unit("ns")),
    "time zone": dated(DAYS.tz_localize("UTC").tz_convert("Asia/Kolkata")),
    "periods": dated(DAYS.to_period("D")),
    "period objects": dated(DAYS.to_period("D").astype(object)),
    "date objects": dated(DAYS.date),
    "mixed offsets": dated([d.tz_localize("UTC").tz_convert(f"Etc/GMT+{k}") for k, d in enumerate(DAYS)]),
    "categorical dates": dated(pd.Categorical(DAYS)),
    "durations": dated(DAYS - DAYS[0]),
    "integers": dated([0, 1, 3, 7]),
    "unsigned": dated(np.array([0, 1, 3, 7], "uint8")),
    "index": WIDE.set_index("date"),
    "period index": WIDE.set_index("date").to_period("D"),
    "Int64": WIDE.astype({"a": "Int64", "b": "Float64"}),
    "float32": WIDE.astype({"a": "float32"}),
    "categorical": WIDE.astype({"a": "category"}),
    "objects": WIDE.assign(a=pd.Series([1, 2.0, pd.NA, 4], dtype=object), b=[Decimal(5), None, Decimal(7), Decimal(8)]),
    "unsorted": WIDE.iloc[[2, 0, 3, 1]],
    "repeated index": WIDE.set_axis([0, 0, 1, 1]),
    "empty rows": pd.concat([pd.DataFrame({"date": pd.to_datetime(["2020-01-01", None])}), WIDE]),
    "from a file": pd.read_csv(
        io.StringIO(WIDE.to_csv(index=False, sep=";", decimal=",")), sep=";", decimal=",", parse_dates=["date"]
    ),
}


@pytest.mark.parametrize("case", SAME_AS_WIDE)
def test_wide_tables(case):
    table = read(SAME_AS_WIDE[case])
    np.testing.assert_array_equal(table.rows, ROWS)
    assert table.schema.labels == ("a", "b")


@pytest.mark.parametrize(
    "frame",
    [
        LONG,
        LONG.dropna().iloc[::-1],
        LONG.assign(metal=pd.Categorical(LONG.metal, ["unused", "b", "a"])),
        LONG.astype({"metal": object, "ppm": "Float64"}),
        LONG.set_index(["date", "metal"]),
        LONG.assign(metal=["a", " a", "a", "\xa0a ", "b\t", " b ", "b ", "b"]),
        pd.concat([LONG, pd.DataFrame({"date": DAYS[:2], "metal": ["c", None]})]),
    ],
)
def test_long_tables(frame):
    table = read(frame, **AS_LONG)
    np.testing.assert_array_equal(table.rows, ROWS)
    assert table.schema.labels == ("a", "b")


def test_two_unicode_forms_of_a_label_are_one_output():
    table = read(LONG.assign(metal=["e\u0301", "\xe9"] * 2 + ["\xe9²"] * 4), **AS_LONG)
    np.testing.assert_array_equal(table.rows, ROWS)
    assert table.schema.labels == ("\xe9", "\xe9²")
    assert table.schema.output_index(pd.DataFrame({"metal": ["e\u0301² ", " \xe9"]})).tolist() == [1, 0]


def test_labels_that_only_read_the_same_are_one_output_and_are_named():
    with pytest.warns(UserWarning, match="both 'CO2' and 'CO₂', which count as one label"):
        np.testing.assert_array_equal(read(LONG.assign(metal=["CO₂", "CO2"] * 2 + ["b"] * 4), **AS_LONG).rows, ROWS)


def test_labels_that_differ_in_case_stay_apart_and_are_named():
    with pytest.warns(UserWarning, match="both 'B' and 'b', which count as two outputs"):
        assert read(LONG.assign(metal=LONG.metal.where(LONG.index != 4, "B")), **AS_LONG).schema.labels == (
            "B",
            "a",
            "b",
        )


def test_arrow_columns():
    np.testing.assert_array_equal(read(LONG.convert_dtypes(dtype_backend="pyarrow"), **AS_LONG).rows, ROWS)


def test_the_index_is_the_default_input():
    np.testing.assert_array_equal(read(WIDE.set_index("date").rename_axis(None), None).rows, ROWS)
    np.testing.assert_array_equal(read(LONG.set_index(["date", "metal"]), None, by="metal").rows, ROWS)


def test_a_change_of_the_clocks_counts_as_elapsed_time():
    table = read(dated(pd.date_range("2021-03-27", periods=4, tz="Europe/Paris")))
    np.testing.assert_allclose(np.unique(table.inputs) * 24, [0, 24, 47, 71])
    assert table.schema.axes[0].decode(np.array([47 / 24]))[0] == pd.Timestamp("2021-03-29", tz="Europe/Paris")


@pytest.mark.parametrize(
    ("frame", "arguments", "message"),
    [
        (WIDE.assign(a=["1", "1,5", "n/a", "4"]), {}, "'a' holds '1,5' in row 1"),
        (WIDE.assign(a=[1.0, None, "n/a", 4.0]), {}, "'a' holds 'n/a' in row 2"),
        (WIDE.assign(a=["1", "2", "3", "4"]), {}, "'a' holds '1' in row 0.*to_numeric"),
        (WIDE.assign(a=pd.Categorical(["low", "low", "high", None])), {}, "'a' holds 'low'"),
        (dated(DAYS.strftime("%d/%m/%Y")), {}, "'date' holds '01/03/2021'.*to_datetime"),
        (dated([datetime.date(2021, 1, 1), 2, 3, 4]), {}, "'date' must hold only numbers or only dates"),
        (dated([0, np.nan, 1, 2]), {}, "'date' holds nan in row 1.*missing"),
        (dated([0, 1, np.inf, 2]), {}, "'date' holds inf in row 2"),
        (WIDE.assign(a=[1, 2, 3, -np.inf]), {}, "'a' holds -inf in row 3"),
        (WIDE.assign(a=DAYS), {}, "'a' holds dates"),
        (WIDE.assign(b=np.nan), {}, "Output 'b' has no value"),
        (WIDE.iloc[:0], {}, "no row with a value"),
        (WIDE, {"inputs": "Date"}, r"no column 'Date'.*\['date', 'a', 'b'\]"),
        (WIDE, {"inputs": None}, "Name the input columns"),
        (WIDE, {"inputs": []}, "`inputs` must name"),
        (WIDE, {"outputs": ["a", "date"]}, "'date' is named twice"),
        (WIDE.set_axis(["date", "a", "a"], axis=1), {"outputs": "a"}, "2 columns called 'a'"),
        (WIDE.assign(b=[1, 2, 0, 3]), {"transform": "log"}, "Output 'b' is 0 in row 2"),
        (LONG.assign(ppm=LONG.ppm - 3), AS_LONG | {"transform": "log"}, "Output 'a' is -2"),
        (LONG.assign(metal=LONG.metal.where(LONG.index != 4)), AS_LONG, "'metal' holds nan in row 4"),
        (dated([*DAYS[:3], DAYS[3].tz_localize("Asia/Tokyo")]), {}, "in row 3, but row 0 has no time zone"),
        (dated([DAYS[0].tz_localize("Asia/Tokyo"), *DAYS[1:]]), {}, "in row 1, but row 0 has a time zone"),
        (
            pd.DataFrame({"date": 0, "metal": range(2000), "ppm": 1}),
            AS_LONG,
            "'metal' names 2,000 outputs.*at most 200",
        ),
        (pd.DataFrame(np.ones((1, 201))).assign(date=0), {}, "201 outputs.*at most 200"),
        (dated(["2021-03-01", "2021-03-02", "2021-03-03", "Total"]), {}, "'date' holds 'Total' in row 3"),
        (LONG.assign(other=1.0), {"by": "metal"}, "the one column of values"),
        (WIDE, {"method": "MAP"}, "`method` must be"),
        (WIDE, {"transform": "root"}, "`transform` must be"),
        (WIDE, {"kernel": "matern"}, "`kernel` must be.*matern32"),
        (WIDE, {"solver": "fast"}, "`solver` must be"),
        (WIDE, {"solver": "statespace", "kernel": "expquad"}, "does not apply"),
        (WIDE, {"period": 12}, "could count days or rows"),
        (WIDE, {"period": "monthly"}, "`period` must be one of"),
        (WIDE, {"period": "day"}, "cannot be seen"),
        (dated([0, 1, 3, 7]), {"period": "7D"}, "holds numbers"),
        (dated([0, 1, 3, 7]), {"period": -7}, "must be positive"),
        (dated([0, 1, 3, 7]).assign(x=0), {"inputs": ["date", "x"], "period": 7}, "one input column"),
    ],
)
def test_refusals_name_the_cause(frame, arguments, message):
    with pytest.raises(ValueError, match=message):
        fit(frame, **{"inputs": "date", "progressbar": False} | arguments)


def test_wrong_types():
    with pytest.raises(TypeError, match="DataFrame, not a ndarray"):
        fit(np.zeros((3, 2)), 0)
    with pytest.raises(TypeError, match="no argument `kernels`"):
        fit(WIDE, "date", kernels="matern32", method="map")


def test_the_sample_does_not_depend_on_how_the_rows_are_parted():
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.random(50_000), rng.random(50_000) < 0.01, rng.normal(size=50_000)])
    whole = sample_rows(rows, 2)
    merged = sample_rows(np.vstack([sample_rows(part, 2) for part in np.split(rng.permutation(rows), [9, 30_000])]), 2)
    np.testing.assert_array_equal(np.unique(whole, axis=0), np.unique(merged, axis=0))
    assert np.bincount(whole[:, 1].astype(int)).tolist() == [SAMPLE // 2, rows[:, 1].sum()]
