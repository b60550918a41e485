"""A fit as one netCDF file: ArviZ's groups, the training data, and the rest as JSON. Nothing is pickled."""

import io
import json
import os
import stat
import uuid
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from pymc_mogp.solvers.lowrank.hilbert import Hilbert
from pymc_mogp.solvers.lowrank.inducing import Inducing
from pymc_mogp.structure.summary import Summary
from pymc_mogp.workflow.columns import Axis
from pymc_mogp.workflow.recipe import Recipe
from pymc_mogp.workflow.table import Roles, Schema, Table

FORMAT, VERSION = "pymc_mogp fit", 2
_OWN_GROUPS = ("training", "summary")
_APPROXIMATIONS: dict[str, Any] = {"Hilbert": Hilbert, "Inducing": Inducing}


class Stored(NamedTuple):
    """What a file holds."""

    table: Table
    recipe: Recipe
    solver: Any
    idata: xr.DataTree
    record: dict[str, Any]


def _writable(group: xr.Dataset) -> xr.Dataset:
    """netCDF has no missing text and no nested attributes."""
    text = {name: v.fillna("").astype(str) for name, v in group.data_vars.items() if v.dtype == object}
    group = group.assign(text).drop_encoding()
    for variable in group.data_vars.values():
        if variable.dtype.kind == "f" and variable.ndim and variable.size:
            variable.encoding["fletcher32"] = True  # a checksum, which HDF5 verifies on reading
    group.attrs = {k: v if np.asarray(v).dtype.kind in "iufU" else str(v) for k, v in group.attrs.items()}
    return group


def _axis_to_json(axis: Axis) -> dict[str, Any]:
    if axis.origin is None:
        return {"name": axis.name, "kind": axis.kind}
    zone = getattr(axis.origin.tz, "key", None) or getattr(axis.origin.tz, "zone", None)  # zoneinfo's, or pytz's
    return {"name": axis.name, "kind": axis.kind, "origin": axis.origin.isoformat(), "zone": zone}


def _axis(name: Any, kind: Any, origin: str | None = None, zone: str | None = None) -> Axis:
    first = None if origin is None else pd.Timestamp(origin)
    return Axis(name, kind, first.tz_convert(zone) if first and zone else first)


def _solver_to_json(solver: Any) -> Any:
    if isinstance(solver, str):
        return solver
    return [type(solver).__name__, {key: np.asarray(value).tolist() for key, value in solver.settings().items()}]


def _solver(stored: Any) -> Any:
    return stored if isinstance(stored, str) else _APPROXIMATIONS[stored[0]](**stored[1])


def _tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}


def write(path: str | os.PathLike, stored: Stored) -> None:
    """Write a file beside `path` and then move it there, so that a failure leaves any older file whole."""
    table, schema, target = stored.table, stored.table.schema, Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {str(path)!r}: there is no folder {str(target.parent)!r}.")
    description = {
        "roles": asdict(schema.roles),
        "axes": [_axis_to_json(axis) for axis in schema.axes],
        "labels": schema.labels,
        "log": schema.log,
        "recipe": asdict(stored.recipe),
        "solver": _solver_to_json(stored.solver),
        "total": table.total,
        "record": stored.record,
    }
    groups = {name: _writable(node.to_dataset()) for name, node in stored.idata.children.items()}
    groups["training"] = xr.Dataset({"rows": (("value", "column"), table.rows)})
    if table.outside:
        groups["summary"] = table.outside[0].to_dataset()
    groups["/"] = xr.Dataset(attrs={"format": FORMAT, "format_version": VERSION, "fit": json.dumps(description)})
    content = io.BytesIO()  # HDF5 crashes the process when a write to its own file fails
    xr.DataTree.from_dict(groups).to_netcdf(content, engine="h5netcdf")
    scratch = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(scratch, "xb") as file:
            if target.exists():
                scratch.chmod(stat.S_IMODE(target.stat().st_mode))
            file.write(content.getbuffer())
            file.flush()
            os.fsync(file.fileno())
        os.replace(scratch, target)
    finally:
        scratch.unlink(missing_ok=True)


def read(path: str | os.PathLike) -> Stored:
    """Read a file that `write` made."""
    name = repr(str(path))
    with open(Path(path).expanduser(), "rb") as file:
        try:
            with xr.open_datatree(file, engine="h5netcdf", phony_dims="access") as opened:
                tree = opened.load() if opened.attrs.get("format") == FORMAT else None
        except (OSError, ValueError, KeyError, RuntimeError) as error:
            raise ValueError(f"{name} is not a saved fit, or it is truncated or damaged.") from error
    if tree is None:
        raise ValueError(f"{name} is not a saved fit: `FitResult.save` did not write it. ArviZ opens plain traces.")
    if (version := tree.attrs.get("format_version")) not in range(1, VERSION + 1):
        raise ValueError(f"{name} has format version {version}, but this pymc_mogp reads up to {VERSION}. Upgrade it.")
    try:
        return _stored(tree)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{name} is damaged: a part of the fit is missing or unreadable ({error}).") from error


def _stored(tree: xr.DataTree) -> Stored:
    fit = json.loads(tree.attrs["fit"])
    if tree.attrs["format_version"] == 1:
        fit["recipe"] |= {"pooled": False, "known_levels": True}
    axes, labels = tuple(_axis(**axis) for axis in fit["axes"]), tuple(fit["labels"])
    schema = Schema(Roles(**_tuples(fit["roles"])), axes, labels, fit["log"])
    names = dict.fromkeys(["posterior", *(name for name in tree.children if name not in _OWN_GROUPS)])
    idata = xr.DataTree.from_dict({name: tree[name].to_dataset() for name in names})
    outside = (Summary.from_dataset(tree["summary"].to_dataset()),) if fit["total"] else None
    table = Table(schema, tree["training"]["rows"].to_numpy(), outside, fit["total"])
    return Stored(table, Recipe(**_tuples(fit["recipe"])), _solver(fit["solver"]), idata, fit["record"])
