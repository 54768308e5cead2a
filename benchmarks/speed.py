"""jbayes against the peers: warm, from a pandas table to the summaries."""

from importlib.util import find_spec

import jax
import pandas as pd

from benchmarks.measure import CORES, in_new_process

SAMPLERS = {"BlackJAX map": 64, "NumPyro map": 64, "BlackJAX vmap": 64, "NumPyro vmap": 64, "nutpie": 16}
SECTIONS = {"weibull": 100_000, "power": 50_000, "sigmoid": 3000, "linear": 1_000_000}
UNTUNED = {"logistic": 3000, "lognormal": 10_000}
ON_ACCELERATOR = {"weibull": (1_000_000, 65_536), "sigmoid": (100_000, 16_384)}  # sections for jbayes, and for a peer


def _installed(tool: str) -> bool:
    return tool.startswith("NumPy ") or find_spec(tool.split()[0].lower()) is not None


def _peers(workload: str, everyone: bool) -> dict[str, int]:
    if workload == "linear":
        return {"NumPy by hand": SECTIONS["linear"]}
    peers = SAMPLERS if everyone else {tool: count for tool, count in SAMPLERS.items() if tool.endswith(" map")}
    peers = {**peers, "SciPy nquad": 4} if workload == "weibull" else peers
    return {tool: count for tool, count in peers.items() if _installed(tool)}


def _warm(workloads: dict[str, int], references, everyone: bool) -> pd.DataFrame:
    rows = []
    for workload, sections in workloads.items():
        for tool, count in {"jbayes": sections, **_peers(workload, everyone)}.items():
            # A sampler is credited with its rate on one core, times the cores. NumPy is timed as it runs.
            credited = tool not in ("jbayes", "NumPy by hand")
            repeats = 1 if credited else 5
            found = in_new_process(
                tool=tool,
                workload=workload,
                sections=count,
                references=str(references(workload)),
                one_core=credited,
                repeats=repeats,
            )
            rows.append(
                {
                    "workload": workload,
                    "tool": tool,
                    "sections": count,
                    "sections/s": count / found["warm"] * (CORES if credited else 1),
                    "compile s": max(found["first"] - found["warm"], 0),
                    "peak GiB": found["memory"],
                    "ok": found.get("ok"),
                    "median error": found["errors"][0],
                    "95% error": found["errors"][1],
                }
            )
    return _against_fastest_peer(pd.DataFrame(rows))


def _against_fastest_peer(table: pd.DataFrame) -> pd.DataFrame:
    fastest = table[table.tool != "jbayes"].groupby("workload")["sections/s"].max()
    table.insert(
        table.columns.get_loc("sections/s") + 1, "× fastest peer", table["sections/s"] / table.workload.map(fastest)
    )
    return table


def speed(references, figures) -> pd.DataFrame:
    return _warm(SECTIONS, references, everyone=True)


def untuned(references, figures) -> pd.DataFrame:
    """Other models, and a table with one section of 100,000 rows among 10,000 short ones."""
    table = _warm(UNTUNED, references, everyone=False)
    counts = [100_000] + [3 + k % 22 for k in range(10_000)]
    ours = in_new_process(tool="jbayes", workload="weibull", sections=len(counts), rows=counts)

    def peer_seconds(tool: str) -> float:
        """The long section is run by itself, unpadded."""
        long = in_new_process(tool=tool, workload="weibull", sections=1, rows=counts[:1], repeats=1, one_core=True)
        short = in_new_process(tool=tool, workload="weibull", sections=64, repeats=1, one_core=True)
        return (long["warm"] + short["warm"] / 64 * 10_000) / CORES

    best = min(peer_seconds(tool) for tool in _peers("power", everyone=False))
    row = {
        "workload": "weibull, one long",
        "tool": "jbayes",
        "sections": len(counts),
        "sections/s": len(counts) / ours["warm"],
    }
    row |= {
        "× fastest peer": best / ours["warm"],
        "compile s": ours["first"] - ours["warm"],
        "peak GiB": ours["memory"],
        "ok": ours["ok"],
    }
    return pd.concat([table, pd.DataFrame([row])])


def accelerator(references, figures) -> pd.DataFrame:
    """Against vmapped NUTS on the same card. A peer runs once, and its time in the compiler is taken off."""
    rows = []
    for workload, (sections, sampled) in ON_ACCELERATOR.items() if jax.default_backend() != "cpu" else []:
        ours = in_new_process(True, tool="jbayes", workload=workload, sections=sections)
        rows.append((workload, "jbayes", sections, ours["warm"], ours["first"] - ours["warm"], ours["ok"]))
        for tool in filter(_installed, ("BlackJAX vmap", "NumPyro vmap")):
            found = in_new_process(True, tool=tool, workload=workload, sections=sampled, repeats=0)
            rows.append((workload, tool, sampled, found["first"] - found["compiling"], found["compiling"], None))
    table = pd.DataFrame(rows, columns=["workload", "tool", "sections", "seconds", "compile s", "ok"])
    table.insert(4, "sections/s", table.sections / table.seconds)
    return _against_fastest_peer(table)


def at_scale(references, figures) -> pd.DataFrame:
    """Time and peak memory, the table included, as the network grows."""
    rows = []
    for workload, sections in ("weibull", 100_000), ("weibull", 1_000_000), ("linear", 10_000_000):
        found = in_new_process(tool="jbayes", workload=workload, sections=sections, repeats=1)
        rows.append((workload, sections, found["warm"], found["memory"], found["ok"]))
    return pd.DataFrame(rows, columns=["workload", "sections", "seconds", "peak GiB", "ok"])


def nuts(references, figures) -> pd.DataFrame:
    """Effective draws a second on `sigmoid`: each section's smallest ESS, summed."""
    rows = []
    for tool in filter(_installed, ("jbayes NUTS", "NumPyro map", "BlackJAX map")):
        credited = tool != "jbayes NUTS"
        found = in_new_process(tool=tool, workload="sigmoid", sections=128, one_core=credited)
        rate = found["ess"] / found["warm"] * (CORES if credited else 1)
        rows.append({"tool": tool, "effective draws/s": rate, "compile s": found["first"] - found["warm"]})
    table = pd.DataFrame(rows)
    return table.assign(**{"× NumPyro": table["effective draws/s"] / table["effective draws/s"][1]})
