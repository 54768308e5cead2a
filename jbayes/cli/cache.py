"""JAX's cache of compiled programs, which never replaces an entry that a killed run or a full disk left damaged."""

import glob
import re
from contextlib import suppress
from pathlib import Path

import jax

_TROUBLE = re.compile(r"Error (reading|writing) persistent compilation cache entry for '(.*?)'")


def mend(warning: str, began: float) -> bool:
    """Whether this warning is of the cache, and so needs no more: JAX then compiles the program and stores it afresh.

    It names only the program, so every entry of that name goes, unless it was written since the run `began`.
    """
    trouble, folder = _TROUBLE.match(warning), jax.config.values["jax_compilation_cache_dir"]
    if trouble and trouble[1] == "reading" and folder:
        for entry in Path(folder).glob(f"{glob.escape(trouble[2])}-*-cache"):
            with suppress(OSError):  # another run may be mending it too
                if entry.stat().st_mtime < began:
                    entry.unlink()
    return bool(trouble)
