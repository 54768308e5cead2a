"""Saved results: a zip of a JSON header, NumPy arrays and Parquet tables. Nothing in it is code."""

import json
import os
import re
import secrets
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import pyarrow as pa

# The names that `replacing` gives to result files while they are being written.
DRAFT = re.compile(r"\.[0-9a-f]{12}\.(csv|xlsx|parquet|json|geojson|toml|html|jbayes)")


class Archive(NamedTuple):
    header: dict[str, Any]
    arrays: Mapping[str, np.ndarray]
    tables: Mapping[str, "pa.Table"]


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write to. It takes the place of `path` only once it is whole."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    draft = target.with_name(f".{secrets.token_hex(6)}{target.suffix}")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write(path: str | os.PathLike[str], kind: str, version: int, contents: Archive) -> None:
    from pyarrow import parquet  # slow to import

    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr("header.json", json.dumps({"kind": kind, "version": version, **contents.header}))
        for name, array in contents.arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
        for name, table in contents.tables.items():
            with archive.open(f"{name}.parquet", "w", force_zip64=True) as member:
                parquet.write_table(table, member)


def read(path: str | os.PathLike[str], kind: str, version: int) -> Archive:
    """What `write` wrote as this kind, in this format version or an earlier one."""
    from pyarrow import parquet

    arrays, tables = {}, {}
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                header = json.loads(archive.read("header.json"))
                found, found_version = header["kind"], int(header["version"])
                for member in archive.namelist() if found == kind and found_version <= version else []:
                    name, _, suffix = member.rpartition(".")
                    if suffix == "npy":
                        arrays[name] = np.load(BytesIO(archive.read(member)), allow_pickle=False)
                    elif suffix == "parquet":
                        tables[name] = parquet.read_table(BytesIO(archive.read(member)))
        except (zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, KeyError, TypeError, ValueError):
            raise damaged(path) from None
    if found != kind:
        raise ValueError(f"{path} holds a {found}, not a {kind}.")
    if found_version > version:
        raise ValueError(f"{path} has format {found_version}, and this jbayes reads up to {version}. Upgrade jbayes.")
    return Archive(header, arrays, tables)


def damaged(path: str | os.PathLike[str]) -> ValueError:
    return ValueError(f"{path} is damaged, or was not saved by jbayes.")
