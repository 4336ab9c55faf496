"""Learning and estimating from logs, judged in the simulators that made them.

Arguments choose envs or cases, as in `Pendulum` or `Hopper/mixed`. `speed` races d3rlpy, and `load`
reads ten million rows.
"""

import json
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, redirect_stderr, redirect_stdout
from multiprocessing import get_context
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import torch
from clock import ROUNDS, TIDYRL, pace, spread, timed
from common import ROOT, SEEDS, Bench
from logbooks import KINDS, case_of, record, true_return
from races import peers_python

import tidyrl
from tidyrl.envs.logs.config import ColumnsConfig, LogsConfig
from tidyrl.envs.task import open_task

ENVS = ("CartPole", "Pendulum", "LunarLander", "Inventory", "Hopper")
UPDATES, MINIBATCH, PEER = 10_000, 256, "d3rlpy_offline"
# The logs and each run's figures are kept here, so that a benchmark which is stopped carries on.
KEPT = ROOT / "outputs/bench/offline"


def write_logs(env: str, kind: str) -> tuple[Path, list[str]]:
    """Our table and its settings. The peer gets its training episodes, in an .npz beside it."""
    if not (path := KEPT / f"{env}-{kind}.parquet").exists():
        record(case_of(env, KEPT), kind).to_parquet(path)
    names = pd.read_parquet(path).columns
    seen, taken = (tuple(names[names.str.fullmatch(rf"{letter}\d+")]) for letter in "sa")
    columns = ColumnsConfig(seen, taken, "reward", "episode", terminated="terminated")
    logs = open_task(LogsConfig(logs=str(path), columns=columns)).logs()
    rows, action = logs.rows_of(logs.splits["train"]), logs.action
    np.savez(
        path.with_suffix(".npz"),
        observations=logs.observation["obs"][rows],
        actions=(action.discrete if action.discrete.size else action.continuous)[rows],
        rewards=logs.reward[rows],
        terminals=logs.last_rows(logs.terminated)[rows],
        timeouts=logs.last_rows(~logs.terminated)[rows],
    )
    roles = f"observation:[{','.join(seen)}],action:[{','.join(taken)}],reward:reward"
    roles += ",episode:episode,terminated:terminated"
    return path, ["task=logs", "algo=iql", f"env.logs={path}", f"env.columns={{{roles}}}"]


def peers_command(path: Path, updates: int, **job: Any) -> list[Any]:
    job = {"seed": 0, "threads": 1, "hidden": None, "out": "peer.pt"} | job
    job |= {"logs": str(path.with_suffix(".npz")), "updates": updates}
    return [peers_python(PEER), ROOT / f"benchmarks/peers/{PEER}.py", json.dumps(job)]


def judge(env: str, path: Path, settings: list[str], seed: int) -> dict[str, Any]:
    """metrics.json, with the true returns of our policy and of the peer's."""
    if not (kept := path.with_suffix(f".{seed}.json")).exists():
        folder, steps = Bench("offline").folder, f"train.total_steps={UPDATES * MINIBATCH}"
        with chdir(folder), open("log", "w") as log, redirect_stdout(log), redirect_stderr(log):
            tidyrl.train(overrides=[*settings, steps, f"seed={seed}", "out=run"])
            figures = tidyrl.evaluate("run").metrics
            figures["true"] = true_return(case_of(env, KEPT), tidyrl.load("run").act)
        kept.write_text(json.dumps(figures))
    return json.loads(kept.read_text()) | {"peer": peers_return(env, path, seed)}


def peers_return(env: str, path: Path, seed: int) -> float:
    if not (kept := path.with_suffix(f".{seed}.peer")).exists():
        timed(peers_command(path, UPDATES, seed=seed), folder := Bench("offline").folder)
        peer = torch.jit.load(folder / "peer.pt")
        score = true_return(
            case_of(env, KEPT), lambda seen: peer(torch.tensor(seen).float()).numpy()
        )
        kept.write_text(repr(score))
    return float(kept.read_text())


def print_table(cases: list[tuple[str, str]]) -> None:
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        logs = {case: write_logs(*case) for case in cases}
        futures = {c: [pool.submit(judge, c[0], *logs[c], seed) for seed in SEEDS] for c in cases}
        results = {case: [run.result() for run in runs] for case, runs in futures.items()}
    print("| Logs | Their return | Ours, true | d3rlpy's | Our estimates |\n|---|---|---|---|---|")
    leads, improved = [], []
    for (env, kind), runs in results.items():
        ours, peer = (median(run[key] for run in runs) for key in ("true", "peer"))
        logged, top = runs[0]["logged_return_mean"], runs[0]["logged_return_ci95_high"]
        estimates = "; ".join(
            "{:,.0f} to {:,.0f}".format(*e) if (e := ends(r)) else "none" for r in runs
        )
        print(f"| {env}, {kind} | {logged:,.0f} | {ours:,.0f} | {peer:,.0f} | {estimates} |")
        leads.append((ours - peer) / max(abs(ours - logged), abs(peer - logged)))
        improved += [ours > top] if kind != "mediocre" else []
    runs = [run for of_case in results.values() for run in of_case]
    given = [(run, *ends(run)) for run in runs if ends(run)]
    worse = [run for run in runs if run["true"] < run["logged_return_mean"]]
    print(f"Our mean lead over d3rlpy, as a share of the larger change: {mean(leads):+.2f}")
    print(f"Clearly above noisy and mixed logs: {sum(improved)} of {len(improved)} cases")
    held = sum(low <= run["true"] <= high for run, low, high in given)
    print(f"Intervals that hold the true return: {held} of the {len(given)} given")
    narrow = sum(high - low < abs(r["true"] - r["logged_return_mean"]) for r, low, high in given)
    print(f"Intervals narrower than the true gap: {narrow} of {len(runs)} runs")
    flattered = sum(run["verdict"] == "better than the logs" for run in worse)
    print(f"Called better than the logs: {flattered} of the {len(worse)} that are worse")


def ends(run: dict[str, Any]) -> tuple[float, ...]:
    keys = ("estimated_return_ci95_low", "estimated_return_ci95_high")
    return tuple(run[key] for key in keys if key in run)


def print_speed() -> None:
    """On two cores, with our default networks on both sides, and then with the peer's."""
    folder, (path, settings) = Bench("offline").folder, write_logs("Pendulum", "noisy")
    for hidden in ([128, 128], [256, 256]):
        own = [f"{key}.hidden={hidden}" for key in ("model", "iql")]

        def ours(updates: int, own: list[str] = own) -> Any:
            steps = f"train.total_steps={updates * MINIBATCH}"
            return timed([*TIDYRL, "train", *settings, *own, steps, "out=run"], folder)

        def theirs(updates: int, hidden: list[int] = hidden) -> Any:
            return timed(peers_command(path, updates, threads=2, hidden=hidden), folder)

        ours(16)
        pairs = [(pace(ours, 160, 4160)[0], pace(theirs, 160, 1160)[0]) for _ in range(ROUNDS)]
        speeds = ", ".join(f"{median(side):,.0f}" for side in zip(*pairs, strict=True))
        print(f"Updates a second with {hidden}: {spread(a / b for a, b in pairs)} times ({speeds})")


def write_large_tables(folder: Path, names: list[str]) -> None:
    rng = np.random.default_rng(0)
    table = {name: rng.standard_normal(10**7).round(5) for name in [*names, "reward"]}
    table |= {"action": rng.integers(4, size=10**7), "episode": np.arange(10**7) // 100}
    pyarrow.csv.write_csv(pa.table(table), folder / "large.csv")
    pd.DataFrame(table).to_parquet(folder / "large.parquet")


def print_load() -> None:
    folder, names = Bench("offline").folder, [f"s{n}" for n in range(17)]
    # In another process, because a child's peak memory starts from its parent's.
    with ProcessPoolExecutor(1) as pool:
        pool.submit(write_large_tables, folder, names).result()
    for name in ("large.csv", "large.parquet"):
        config = LogsConfig(
            logs=name, columns=ColumnsConfig(tuple(names), ("action",), "reward", "episode")
        )
        imports = "from tidyrl.envs.logs.config import *; from tidyrl.envs.task import open_task"
        seconds, peak = timed(
            [sys.executable, "-c", f"{imports}; open_task({config}).logs()"], folder
        )
        size = (folder / name).stat().st_size / 2**20
        print(f"{name}, {size:,.0f} MB (1,526 as float64): {seconds:.0f} s, {peak:,.0f} MB")
        (folder / name).unlink()


if __name__ == "__main__":
    KEPT.mkdir(parents=True, exist_ok=True)
    wanted = set(sys.argv[1:] or (*ENVS, "speed", "load"))
    if "speed" in wanted:
        print_speed()
    if "load" in wanted:
        print_load()
    os.environ["NUMBA_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
    if cases := [(e, k) for e in ENVS for k in KINDS if wanted & {e, f"{e}/{k}"}]:
        print_table(cases)
