"""The Kaiwu protocol's observations, to and from sights. An exported agent carries this file."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tidyrl.envs.vacuum.sight import MOST, MOVES, SIGHT

CHARGER_TYPE = 1


def to_sights(env_obs: Mapping[str, Any]) -> np.recarray:
    """A batch of one sight. It reads `observation` alone, and never `extra_info`."""
    observation = env_obs["observation"]
    frame, info = observation["frame_state"], observation["env_info"]
    hero = frame["heroes"]
    chargers = [organ for organ in frame["organs"] if organ["sub_type"] == CHARGER_TYPE][:MOST]
    robots = frame["npcs"][:MOST]
    sights = np.zeros(1, SIGHT).view(np.recarray)
    sight = sights[0]
    sight.x, sight.z = hero["pos"]["x"], hero["pos"]["z"]
    sight.battery, sight.battery_max, sight.score = (
        hero["battery"],
        hero["battery_max"],
        hero["score"],
    )
    sight.step, sight.max_step = observation["step_no"], info["max_step"]
    sight.total_dirt = info["total_dirt"]
    sight.charger_count, sight.robot_count = len(chargers), len(robots)
    for points, things in ((sight.chargers, chargers), (sight.robots, robots)):
        for index, thing in enumerate(things):
            points[index] = thing["pos"]["x"], thing["pos"]["z"]
    sight.cells = observation["map_info"]
    return sights


def to_observation(sight: np.record, charges: int, cleaned: bool, maps: int) -> dict[str, Any]:
    """The `observation` of an `env_obs`."""
    step, score, here = int(sight.step), int(sight.score), _position(sight.x, sight.z)
    battery, battery_max = int(sight.battery), int(sight.battery_max)
    hero = {"hero_id": 0, "pos": here, "battery": battery, "battery_max": battery_max}
    return {
        "step_no": step,
        "map_info": sight.cells.tolist(),
        "legal_act": [1] * len(MOVES),
        "frame_state": {
            "frame_no": step,
            "heroes": hero | {"score": score, "dirt_cleaned": score},
            "npcs": [
                {"npc_id": index, "idx": index, "pos": _position(*point)}
                for index, point in enumerate(sight.robots[: sight.robot_count], start=1)
            ],
            "organs": [
                {
                    "sub_type": CHARGER_TYPE,
                    "config_id": index,
                    "pos": _position(*point),
                    "w": 3,
                    "h": 3,
                }
                for index, point in enumerate(sight.chargers[: sight.charger_count], start=1)
            ],
        },
        "env_info": {
            "total_score": score,
            "clean_score": score,
            "step_no": step,
            "total_dirt": int(sight.total_dirt),
            "battery_max": battery_max,
            "remaining_charge": battery,
            "charge_count": charges,
            "total_charger": int(sight.charger_count),
            "npc_count": int(sight.robot_count),
            "pos": dict(here),
            "total_map": maps,
            "map_random": 0,
            "max_step": int(sight.max_step),
            "finished_steps": step,
            "step_cleaned_cells": [dict(here)] if cleaned else [],
        },
    }


def _position(x: int, z: int) -> dict[str, int]:
    return {"x": int(x), "z": int(z)}
