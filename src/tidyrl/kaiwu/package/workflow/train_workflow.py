"""The training workflow: play episodes, and send them to the learner, until the job is stopped."""

import time
import tomllib
from collections.abc import Mapping, Sequence
from typing import Any

from tidyrl.kaiwu.package.conf.conf import AGENT_FOLDER, SETTINGS
from tidyrl.kaiwu.package.feature.definition import SampleData, sample_process


def workflow(
    envs: Sequence[Any],
    agents: Sequence[Any],
    logger: Any = None,
    monitor: Any = None,
    *args: Any,
    **kwargs: Any,
) -> None:
    env, agent, saved_at = envs[0], agents[0], time.monotonic()
    conf = tomllib.loads((AGENT_FOLDER / "conf/train_env_conf.toml").read_text("utf-8-sig"))
    while True:
        if episode := play_episode(env, agent, conf):
            agent.send_sample_data(episode)
        if logger:
            score = agent.preprocessor.dirt_cleaned
            logger.info(f"Scored {score} in {len(episode)} steps." if episode else "Episode lost.")
        if time.monotonic() - saved_at >= SETTINGS["save_every_seconds"]:
            agent.save_model()
            saved_at = time.monotonic()


def play_episode(env: Any, agent: Any, conf: Mapping[str, Any]) -> list[Any]:
    """Play an episode, and return its samples, or none if the platform's env broke off."""
    env_obs, episode = env.reset(conf), []
    if _broke_off(env_obs):
        return []
    agent.reset(env_obs)
    agent.load_model(id="latest")
    seen, _ = agent.observation_process(env_obs)
    while not (env_obs["terminated"] or env_obs["truncated"]):
        chosen = agent.predict([seen])[0]
        action = agent.action_process(chosen)
        _, env_obs = env.step(action)
        if _broke_off(env_obs):
            return []
        before, (seen, _) = seen, agent.observation_process(env_obs)
        sample = SampleData(
            obs=before.feature,
            legal_action=before.legal_action,
            act=action,
            prob=chosen.prob,
            reward=agent.last_reward,
            value=float(chosen.value[0]),
            done=float(env_obs["terminated"] or env_obs["truncated"]),
        )
        episode.append(sample)
    last_value = 0.0 if env_obs["terminated"] else float(agent.predict([seen])[0].value[0])
    sample_process(episode, last_value)
    return episode


def _broke_off(env_obs: Mapping[str, Any]) -> bool:
    """Whether the env broke off.

    A positive result code asks for another episode, and a negative one is fatal.
    """
    info = env_obs.get("extra_info") or {}
    if (code := info.get("result_code", 0)) < 0:
        raise RuntimeError(f"The env failed with code {code}: {info.get('result_message')}")
    return bool(code > 0)
