"""Black-box search: an iteration tries one generation of a population."""

from typing import Any

import numpy as np

from tidyrl.algorithms.algorithm import Algorithm, Setup
from tidyrl.algorithms.common.acting import CompiledPolicy
from tidyrl.algorithms.search.config import SearchConfig
from tidyrl.algorithms.search.optimisers import Gaussian, improve
from tidyrl.core import sums
from tidyrl.core.protocols import State
from tidyrl.core.results import WRAPPED_RETURN, reported, with_flags_filled
from tidyrl.core.step import Array, Observation
from tidyrl.envs.runner import PolicyAgent
from tidyrl.models.population import Population, set_weights_of, weights_of

# The normaliser learns from one step in this many.
SAMPLE_EVERY = 8


class Search(Algorithm):
    """Black-box search over a policy's weights.

    Its policy is the mean of the distribution, and its fitness is the task's own score.
    """

    Config = SearchConfig
    config: SearchConfig
    whole_episodes = shareable = True

    def __init__(self, config: SearchConfig, setup: Setup) -> None:
        super().__init__(config, setup)
        model, self.size = self.model, setup.collector.num_envs
        self.population = Population(model, self.size, by_columns=setup.compiler.mode != "torch")
        forward, spec = self.population.forward, model.spec.action
        self.members = CompiledPolicy(setup.compiler, forward, spec, model.memory_size)
        mean = weights_of(self.model).astype(float)
        std = config.init_std or (0.02 if setup.warm_start else 0.5)
        self.distribution = Gaussian(mean, np.full_like(mean, max(std, config.min_std)))
        self.rng = setup.rng("generations")

    def learn(self) -> dict[str, Any]:
        old = self.distribution
        theta = old.sample(self.size, self.rng)
        self.population.set_weights(theta)
        seen: list[Observation] = []
        scores = np.array([self._play(seen) for _ in range(self.config.episodes)])
        fitness = sums.total(scores, axis=0) / len(scores)

        self.distribution = new = improve(old, theta, fitness, self.config)
        set_weights_of(self.model, new.mean)
        self.setup.update_normaliser(_thinned(seen))
        return {"search/best": fitness.max(), "search/std": new.std, "search/kl": new.kl_from(old)}

    def _play(self, seen: list[Observation]) -> Array:
        """Play the same episode greedily with every member.

        It adds to `seen`, and returns the scores.
        """
        table: dict[str, Array] = {}
        names = self.model.inputs.normalisers()
        played = self.collector.play_together(PolicyAgent(self.members, self.size))
        for time, transition in enumerate(played):
            if time % SAMPLE_EVERY == 0:
                seen.append(
                    {name: transition.observation[name][transition.running] for name in names}
                )
            if transition.results:
                for name, values in transition.results.items():
                    table.setdefault(name, np.zeros(self.size))[transition.step.done] = values
        # Like any learner, it learns from the reward as the wrappers give it.
        is_wrapped = self.setup.score == "return" and WRAPPED_RETURN in table
        return _missing_last(
            with_flags_filled(table)[WRAPPED_RETURN if is_wrapped else self.setup.score]
        )

    def state_dict(self) -> State:
        return {**self.distribution._asdict(), "rng": self.rng.bit_generator.state}

    def training_state(self) -> State:
        """The state has no running episodes, since a generation plays whole ones."""
        return self.state_dict() | {
            "steps": self.steps,
            "next_episode": int(self.collector.started[0]),
        }

    def restore(self, weights: dict[str, Array], state: State) -> None:
        self.model.load_weights(weights)
        self.distribution = Gaussian(state["mean"], state["std"])
        self.rng.bit_generator.state = state["rng"]
        self.collector.runner.steps = state["steps"]
        self.collector.started[:] = state["next_episode"]


def _thinned(batches: list[Observation]) -> Observation:
    """Join the batches, and thin them evenly to a power of two, since each size needs
    its own code.
    """
    joined = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    for name, rows in joined.items():
        count = 1 << len(rows).bit_length() - 1
        joined[name] = rows[np.arange(count) * len(rows) // count]
    return joined


def _missing_last(scores: Array) -> Array:
    """Give a member that has no score one below the lowest, by the range of the others."""
    if not len(numbers := reported(scores)):
        return np.zeros_like(scores)
    return np.where(np.isnan(scores), numbers.min() - (np.ptp(numbers) or 1), scores)
