"""The simulator, speaking the Kaiwu protocol."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tidyrl.core.errors import UserError
from tidyrl.core.seeding import stream
from tidyrl.core.step import Array
from tidyrl.envs.vacuum import simulator
from tidyrl.envs.vacuum.config import LIMITS, VacuumConfig
from tidyrl.envs.vacuum.protocol import to_observation
from tidyrl.envs.vacuum.sight import MOVES


def env_obs_of(game: np.record, map_id: int, maps: int) -> dict[str, Any]:
    observation = to_observation(game.sight, int(game.charges), bool(game.cleaned), maps)
    return {
        "env_id": "tidyrl",
        "frame_no": observation["step_no"],
        "terminated": game.status in (simulator.FLAT, simulator.COLLISION),
        "truncated": bool(game.status == simulator.TIME_UP),
        "observation": observation,
        "extra_info": {
            "frame_state": observation["frame_state"],
            "map_id": map_id,
            "result_code": 0,
            "result_message": "",
        },
    }


class KaiwuEnv:
    """One game, with the platform's `reset` and `step`. `maps` gives a layout for each map id."""

    def __init__(self, maps: Mapping[int, Array], seed: int = 0) -> None:
        self.maps, self.rng = maps, stream(seed, "kaiwu")
        self.games, self.episodes = simulator.new_games(1), 0

    def reset(self, usr_conf: Mapping[str, Any]) -> dict[str, Any]:
        conf = usr_conf["env_conf"]
        settings = VacuumConfig(**{name: conf[name] for name in LIMITS if name in conf})
        self.ids = list(conf.get("map") or self.maps)
        if unknown := set(self.ids) - self.maps.keys():
            raise UserError(f"env_conf: there is no map {unknown.pop()}. Use {list(self.maps)}.")
        self.random = bool(conf.get("map_random"))
        turn = int(self.rng.integers(len(self.ids))) if self.random else self.episodes
        self.map_id, self.episodes = self.ids[turn % len(self.ids)], self.episodes + 1
        simulator.start(self.games, 0, self.maps[self.map_id], settings, self.rng)
        return self._env_obs()

    def step(self, action: int) -> tuple[dict[str, Any], dict[str, Any]]:
        if self.games.status[0] != simulator.RUNNING or action not in range(len(MOVES)):
            raise UserError(f"step({action!r}) needs a running episode and an action from 0 to 7.")
        simulator.advance(self.games, np.array([int(action)]))
        env_obs = self._env_obs()
        reward = {key: env_obs[key] for key in ("frame_no", "env_id")}
        return reward | {"reward": int(self.games.sight.score[0])}, env_obs

    def _env_obs(self) -> dict[str, Any]:
        env_obs = env_obs_of(self.games[0], self.map_id, len(self.ids))
        env_obs["observation"]["env_info"]["map_random"] = int(self.random)
        return env_obs
