"""Logs from simulators, for judging what is learnt and estimated without them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import inventory
import numpy as np
import pandas as pd
from gymnasium.envs.box2d.lunar_lander import heuristic

import tidyrl

ROWS = 100_000
KINDS = ("noisy", "mediocre", "mixed")
Rule = Callable[[Any], Any]


class Case(NamedTuple):
    make: Callable[[], gymnasium.Env]
    good: Rule
    poor: Rule
    # The share of steps at which noisy logs have a random action.
    noise: float


def balance(seen: np.ndarray) -> int:
    return int(seen @ [0.1, 0.5, 10, 2] > 0)


def swing_up(seen: np.ndarray, gain: float = 1.0) -> np.ndarray:
    angle, speed = np.arctan2(seen[1], seen[0]), seen[2]
    energy = speed**2 / 30 + seen[0] - 1
    torque = -10 * angle - 2 * speed if seen[0] > 0.85 else -4 * energy * np.sign(speed or 1)
    return np.float32([gain * np.clip(torque, -2, 2)])


def hopping(folder: Path, steps: int) -> Rule:
    if not (run := folder / f"hopper-{steps}").exists():
        tidyrl.train(overrides=["task=hopper", f"train.total_steps={steps}", f"out={run}"])
    return tidyrl.load(run).act


def case_of(name: str, folder: Path) -> Case:
    def gym(env: str) -> Callable[[], gymnasium.Env]:
        return lambda: gymnasium.make(env)

    if name == "CartPole":
        return Case(gym("CartPole-v1"), balance, lambda seen: int(seen[2] > 0), 0.6)
    if name == "Pendulum":
        return Case(gym("Pendulum-v1"), swing_up, lambda seen: swing_up(seen, 0.3), 0.6)
    if name == "LunarLander":
        env = gymnasium.make("LunarLander-v3")
        late = np.array([1, 1, 1, 0.5, 1, 0.3, 1, 1])
        rules = (lambda seen: heuristic(env, seen), lambda seen: heuristic(env, seen * late))
        return Case(gym("LunarLander-v3"), *rules, 0.3)
    if name == "Hopper":
        return Case(gym("Hopper-v5"), hopping(folder, 400_000), hopping(folder, 80_000), 0.2)
    if not (demand := folder / "demand.parquet").exists():
        inventory.made_up_demand().to_parquet(demand)
    return Case(
        lambda: inventory.Inventory(demand, "2022-01-01", "2025-12-31"),
        inventory.rule,
        lambda seen: inventory.rule(seen | {"recent_demand": 0.6 * seen["recent_demand"]}),
        0.1,
    )


def record(case: Case, kind: str, seed: int = 1) -> pd.DataFrame:
    """Mixed logs have the good rule in one episode of four, and the poor one in the others.

    The defaults were tuned on logs of seed 0.
    """
    env, rng, rows, episode = case.make(), np.random.default_rng(seed), [], 0
    space, share = env.action_space, case.noise if kind == "noisy" else case.noise / 3
    space.seed(seed)
    while len(rows) < ROWS:
        is_good = kind == "noisy" or (kind == "mixed" and episode % 4 == 0)
        seen, done = env.reset(seed=seed * ROWS + episode)[0], False
        while not done:
            action = (case.good if is_good else case.poor)(seen)
            if rng.random() < share:
                action = space.sample()
            elif isinstance(space, gymnasium.spaces.Box):
                action = action + 0.05 * (space.high - space.low) * rng.standard_normal(space.shape)
                action = action.clip(space.low, space.high).astype(space.dtype)
            row = gymnasium.spaces.flatten(env.observation_space, seen)
            seen, reward, terminated, truncated, _ = env.step(action)
            rows.append([episode, *row, *np.ravel(action), reward, terminated])
            done = terminated or truncated
        episode += 1
    observation = [f"s{n}" for n in range(len(row))]
    actions = [f"a{n}" for n in range(np.size(action))]
    return pd.DataFrame(rows, columns=["episode", *observation, *actions, "reward", "terminated"])


def true_return(case: Case, act: Callable[[np.ndarray], np.ndarray], episodes: int = 200) -> float:
    """In the simulator, on episodes that no log has. `act` takes a batch of rows."""
    envs = [case.make() for _ in range(min(episodes, 50))]
    spaces, total = (envs[0].observation_space, envs[0].action_space), 0.0
    for first in range(10**6, 10**6 + episodes, len(envs)):
        seen = [env.reset(seed=first + n)[0] for n, env in enumerate(envs)]
        running = set(range(len(envs)))
        while running:
            actions = act(np.array([gymnasium.spaces.flatten(spaces[0], row) for row in seen]))
            for n in sorted(running):
                action = np.reshape(actions[n], spaces[1].shape).astype(spaces[1].dtype)[()]
                seen[n], reward, terminated, truncated, _ = envs[n].step(action)
                total += reward
                running -= {n} if terminated or truncated else set()
    return float(total / episodes)
