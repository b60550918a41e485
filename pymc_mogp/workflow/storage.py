"""A fit as one netCDF file: ArviZ's groups, the training data, and the rest as JSON. Nothing is pickled."""

import io
import json
import os
import stat
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pandas as pd
import xarray as xr

from pymc_mogp.data.moments import Summary
from pymc_mogp.data.table import Table
from pymc_mogp.solvers.choice import REQUESTS
from pymc_mogp.solvers.request import Request
from pymc_mogp.workflow.migrate import from_format_1
from pymc_mogp.workflow.report import Diagnostics
from pymc_mogp.workflow.spec import FitSpec

FORMAT, VERSION = "pymc_mogp fit", 2
_OWN_GROUPS = ("training", "summary")


class SavedFit(NamedTuple):
    """What a file holds."""

    spec: FitSpec
    table: Table
    idata: xr.DataTree
    diagnostics: Diagnostics


@dataclass
class _Header:
    """The part that is JSON."""

    spec: FitSpec
    total: int | None
    diagnostics: Diagnostics


def _encode(value: object) -> object:
    """Return the types that msgspec lacks as ones that it has."""
    if isinstance(value, Request):
        return [type(value).__name__, {key: np.asarray(entry).tolist() for key, entry in value.settings().items()}]
    if isinstance(value, pd.Timestamp):
        return [value.isoformat(), getattr(value.tz, "key", None) or getattr(value.tz, "zone", None)]  # or pytz's
    raise NotImplementedError(type(value))


def _decode(kind: type, value: list) -> object:
    if kind is Request:
        return {request.__name__: request for request in REQUESTS}[value[0]](**value[1])
    moment, zone = pd.Timestamp(value[0]), value[1]
    return moment.tz_convert(zone) if zone else moment


def _writable(group: xr.Dataset) -> xr.Dataset:
    """netCDF has no missing text and no nested attributes."""
    text = {name: v.fillna("").astype(str) for name, v in group.data_vars.items() if v.dtype == object}
    group = group.assign(text).drop_encoding()
    for variable in group.data_vars.values():
        if variable.dtype.kind == "f" and variable.ndim and variable.size:
            variable.encoding["fletcher32"] = True  # a checksum, which HDF5 verifies on reading
    group.attrs = {k: v if np.asarray(v).dtype.kind in "iufU" else str(v) for k, v in group.attrs.items()}
    return group


def write(path: str | os.PathLike, stored: SavedFit) -> None:
    """Write a file beside `path` and then move it there, so that a failure leaves any older file whole."""
    table, target = stored.table, Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {str(path)!r}: there is no folder {str(target.parent)!r}.")
    header = msgspec.to_builtins(_Header(stored.spec, table.total, stored.diagnostics), enc_hook=_encode)
    groups = {name: _writable(node.to_dataset()) for name, node in stored.idata.children.items()}
    groups["training"] = xr.Dataset({"rows": (("value", "column"), table.rows)})
    if table.outside:
        groups["summary"] = table.outside[0].to_dataset()
    groups["/"] = xr.Dataset(attrs={"format": FORMAT, "format_version": VERSION, "fit": json.dumps(header)})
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


def read(path: str | os.PathLike) -> SavedFit:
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
    except (KeyError, TypeError, ValueError, msgspec.ValidationError) as error:
        raise ValueError(f"{name} is damaged: a part of the fit is missing or unreadable ({error}).") from error


def _stored(tree: xr.DataTree) -> SavedFit:
    fields, rows = json.loads(tree.attrs["fit"]), tree["training"]["rows"].to_numpy()
    summary = Summary.from_dataset(tree["summary"].to_dataset()) if fields["total"] else None
    if tree.attrs["format_version"] == 1:
        fields = from_format_1(fields, rows, summary)
    header = msgspec.convert(fields, _Header, dec_hook=_decode)
    names = dict.fromkeys(["posterior", *(name for name in tree.children if name not in _OWN_GROUPS)])
    idata = xr.DataTree.from_dict({name: tree[name].to_dataset() for name in names})
    table = Table(header.spec.schema, rows, (summary,) if summary else None, header.total)
    return SavedFit(header.spec, table, idata, header.diagnostics)
