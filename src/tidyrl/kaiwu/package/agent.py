"""The Kaiwu agent. It runs the model and the features of training.

The platform may run `reset` and `predict` in another process than `observation_process` and
`action_process`. So `predict` keeps nothing, and the model's memory travels in the data.
"""

import logging
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from kaiwudrl.interface.agent import BaseAgent

from tidyrl.kaiwu.package.algorithm.algorithm import Algorithm, column, evaluate
from tidyrl.kaiwu.package.conf.conf import AGENT_FOLDER, FEATURE_PARTS, MODEL, SPEC
from tidyrl.kaiwu.package.feature.definition import ActData, ObsData
from tidyrl.kaiwu.package.feature.preprocessor import Preprocessor
from tidyrl.models.actor_critic import ActorCritic


class Agent(BaseAgent):  # type: ignore[misc]
    def __init__(
        self,
        agent_type: str = "player",
        device: Any = None,
        logger: logging.Logger | None = None,
        monitor: Any = None,
    ) -> None:
        self.model = ActorCritic(SPEC, MODEL).to(device or "cpu")
        self.algorithm = Algorithm(self.model)
        self.logger, self.rng = logger, np.random.default_rng()
        # The platform routes `reset` and `load_model` through a handler that is not there yet.
        self._begin_episode()
        self._load(_weights_file(None, "latest"))
        super().__init__(agent_type, device, logger, monitor)

    def reset(self, env_obs: Mapping[str, Any] | None = None) -> None:
        self._begin_episode()

    def _begin_episode(self) -> None:
        self.preprocessor, self.memory = Preprocessor(), np.zeros(FEATURE_PARTS[-1], np.float32)
        self.last_action, self.last_reward, self.last_data = -1, 0.0, None

    def observation_process(self, env_obs: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Turn an observation into features.

        Seeing one step twice changes nothing, and seeing an earlier one starts an episode.
        """
        step = env_obs["observation"]["step_no"]
        if step == 0 or step < self.preprocessor.step:
            self._begin_episode()
        if step != self.preprocessor.step:
            processed = self.preprocessor.feature_process(env_obs, self.last_action)
            feature, legal, self.last_reward = processed
            self.last_data = ObsData(feature=np.append(feature, self.memory), legal_action=legal)
        return self.last_data, {}

    def predict(self, list_obs_data: Sequence[Any]) -> list[Any]:
        return self._decide(list_obs_data)

    @torch.no_grad()
    def _decide(self, seen: Sequence[Any]) -> list[Any]:
        feature, legal = (column(self.model, seen, name) for name in ("feature", "legal_action"))
        distribution, value, memory, _ = evaluate(self.model, feature, legal)
        sampled, greedy = distribution.sample(self.rng).discrete, distribution.greedy()[0]
        return [
            ActData(
                action=sampled[row].tolist(),
                d_action=greedy[row].tolist(),
                prob=distribution.log_probs[row].exp().tolist(),
                value=value[row : row + 1].cpu().numpy(),
                memory=memory[row].cpu().numpy(),
            )
            for row in range(len(seen))
        ]

    def action_process(self, act_data: Any, is_stochastic: bool = True) -> int:
        self.memory = act_data.memory
        self.last_action = int((act_data.action if is_stochastic else act_data.d_action)[0])
        return self.last_action

    def exploit(self, env_obs: Mapping[str, Any]) -> int:
        seen, _ = self.observation_process(env_obs)
        return self.action_process(self._decide([seen])[0], is_stochastic=False)

    def learn(self, list_sample_data: Sequence[Any]) -> dict[str, float]:
        return self.algorithm.learn(list_sample_data)

    def save_model(self, path: str | None = None, id: int | str = 1) -> None:
        file = Path(path or AGENT_FOLDER / "ckpt", f"model.ckpt-{id}.pkl")
        file.parent.mkdir(parents=True, exist_ok=True)
        torch.save({name: value.cpu() for name, value in self.model.state_dict().items()}, file)

    def load_model(self, path: str | None = None, id: int | str = "latest") -> None:
        self._load(_weights_file(path, id))

    def _load(self, file: Path) -> None:
        try:
            weights = torch.load(file, map_location="cpu", weights_only=True)
            self.model.load_weights({name: value.numpy() for name, value in weights.items()})
        except (FileNotFoundError, ValueError) as error:
            (self.logger.warning if self.logger else warnings.warn)(f"Skipped {file}: {error}")


def _weights_file(path: str | None, id: int | str) -> Path:
    folder = Path(path or AGENT_FOLDER / "ckpt")
    if id == "latest":
        found = (re.fullmatch(r"model\.ckpt-(\d+)\.pkl", file.name) for file in folder.glob("*"))
        id = max((int(match[1]) for match in found if match), default=id)
    return folder / f"model.ckpt-{id}.pkl"
