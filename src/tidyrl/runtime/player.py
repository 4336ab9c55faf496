"""Running a graph for any number of agents, each with its own memory."""

import json
import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tidyrl.runtime import appliers, unity
from tidyrl.runtime.appliers import Applier, Decision
from tidyrl.runtime.filters import AgentFilters
from tidyrl.runtime.interface import FORMAT, METADATA_KEY, Interface

WRAPPERS_KEY = "tidyrl.wrappers"
_NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"
_MASK_INPUTS = ("action_mask", "action_masks")
_MEMORY_INPUTS = ("memory_in", "recurrent_in")


@dataclass
class Agent:
    filters: AgentFilters
    memory: dict[str, np.ndarray] = field(default_factory=dict)


def load(
    path: str | os.PathLike[str],
    *,
    seed: int = 0,
    appliers: Mapping[str, Applier] | None = None,
    branches: Sequence[int] | None = None,
    wrappers_applied: bool = False,
) -> "Player":
    """Open a policy.onnx or an ML-Agents model. `appliers` adds to the table, by output name."""
    player = Player(Path(path).read_bytes(), seed, branches)
    player.check_wrappers(wrappers_applied)
    player.appliers |= appliers or {}
    return player


def _open_session(graph: bytes) -> Any:
    """Open a graph, with telemetry off.

    onnxruntime reads its telemetry switch as it starts, so the switch is set only until then.
    """
    was_unset = _NO_TELEMETRY not in os.environ
    os.environ.setdefault(_NO_TELEMETRY, "1")
    try:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        try:
            return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no other base.
            raise ValueError(f"This is no ONNX model that can be run: {error}") from None
    finally:
        if was_unset:
            del os.environ[_NO_TELEMETRY]


class Player:
    def __init__(self, graph: bytes, seed: int = 0, branches: Sequence[int] | None = None) -> None:
        self.session = _open_session(graph)
        self.metadata: dict[str, str] = self.session.get_modelmeta().custom_metadata_map
        if METADATA_KEY in self.metadata:
            described = json.loads(self.metadata[METADATA_KEY])
            if described["format"] > FORMAT:
                raise ValueError(f"This policy has format {described['format']}. Upgrade tidyrl.")
            self.interface = Interface(**described)
        else:
            self.interface = unity.read_interface(self.session, branches)
        self.inputs = {tensor.name: tensor for tensor in self.session.get_inputs()}
        self.outputs = [tensor.name for tensor in self.session.get_outputs()]
        self.memories = [name for name in self.inputs if name.startswith(_MEMORY_INPUTS)]
        self.appliers = self._default_appliers()
        self.rng = np.random.default_rng(seed)
        self.agents: dict[Hashable, Agent] = {}

    def check_wrappers(self, are_applied: bool) -> None:
        if WRAPPERS_KEY in self.metadata and not are_applied:
            raise ValueError(
                f"This policy was trained behind the wrappers {self.metadata[WRAPPERS_KEY]}, which "
                "it does not hold. Apply them, and say so with wrappers_applied."
            )

    def _default_appliers(self) -> dict[str, Applier]:
        table = appliers.default_appliers()
        for name in self.memories:
            table[name.replace("_in", "_out", 1)] = appliers.apply_memory(name)
        table["action"] = (
            appliers.apply_logits if self.interface.branches else appliers.apply_continuous
        )
        # Before version 3, this output of an ML-Agents model held logits.
        widths = {tensor.name: unity.row_shape(tensor) for tensor in self.session.get_outputs()}
        branches = self.interface.branches
        if widths.get("discrete_actions") == (sum(branches),) != (len(branches),):
            table["discrete_actions"] = appliers.apply_logits
        return table

    def act(
        self,
        obs: Any,
        mask: Any = None,
        *,
        agent_ids: Sequence[Hashable] | None = None,
        done: Sequence[bool] | None = None,
        sample: bool = False,
    ) -> Any:
        """The actions for a batch, in the env's own terms. See `decide` for the arguments."""
        decision = self.decide(obs, mask, agent_ids=agent_ids, done=done, sample=sample)
        return self.interface.actions(decision.discrete, decision.continuous)

    def decide(
        self,
        obs: Any,
        mask: Any = None,
        *,
        agent_ids: Sequence[Hashable] | None = None,
        done: Sequence[bool] | None = None,
        sample: bool = False,
    ) -> Decision:
        """Run one step, and apply its outputs.

        Row i is agent `agent_ids[i]`, or agent i. An agent that is `done` uses up its row, and is
        then forgotten.
        """
        left = np.array(False if done is None else done, bool)
        observation, legal = self.interface.read(obs, mask, left)
        ids = list(range(len(legal)) if agent_ids is None else agent_ids)
        if len(ids) != len(legal) or len(set(ids)) != len(ids):
            raise ValueError(f"agent_ids must name each of the {len(legal)} rows, and each once.")
        wanted = self._chosen_outputs(sample)

        new = {
            name: Agent(AgentFilters(self.interface.filters))
            for name in ids
            if name not in self.agents
        }
        self.agents |= new
        agents = [self.agents[name] for name in ids]
        decision = Decision(self.interface, ids, legal, self.rng if sample else None)
        decision.unusual = self.interface.unusual(observation)
        tensors = self.session.run(wanted, self.feeds(observation, legal, agents))
        for name, tensor in zip(wanted, tensors, strict=True):
            self.appliers[name](tensor, decision)
        for row, agent in enumerate(agents):
            agent.memory = {name: memory[row].copy() for name, memory in decision.memory.items()}
            agent.filters.stick(decision, row, self.rng)
        self.reset(ids[row] for row in np.flatnonzero(left))
        return decision

    def reset(self, agent_ids: Iterable[Hashable] | None = None) -> None:
        """End these agents' episodes, or everyone's."""
        for name in list(self.agents if agent_ids is None else agent_ids):
            self.agents.pop(name, None)

    def feeds(
        self, observation: dict[str, np.ndarray], mask: np.ndarray, agents: Sequence[Agent]
    ) -> dict[str, np.ndarray]:
        if agents and agents[0].filters.stacks:
            rows = [
                agent.filters.observe(
                    {name: array[row : row + 1] for name, array in observation.items()}
                )
                for row, agent in enumerate(agents)
            ]
            observation = {
                name: np.concatenate([row[name] for row in rows]) for name in observation
            }
        feeds = {
            self.interface.observations[name]["input"]: array for name, array in observation.items()
        }
        feeds |= dict.fromkeys(_MASK_INPUTS, mask)
        for name in self.memories:
            shape = unity.row_shape(self.inputs[name])
            remembered = [
                np.reshape(agent.memory.get(name, np.zeros(shape)), shape) for agent in agents
            ]
            feeds[name] = np.reshape(remembered, (len(agents), *shape))
        return {
            name: feeds[name].astype(unity.dtype_of(tensor), copy=False)
            for name, tensor in self.inputs.items()
        }

    def _chosen_outputs(self, sample: bool) -> list[str]:
        """Every output but the constants, and the other way of choosing each action."""
        skipped = set(unity.CONSTANTS)
        # The greedy output, and the one to use in its place when sampling.
        for greedy, sampled in (
            ("deterministic_discrete_actions", "discrete_actions"),
            ("deterministic_continuous_actions", "continuous_actions"),
            ("discrete_actions", "logits"),
        ):
            if greedy in self.outputs and sampled in self.outputs:
                skipped.add(greedy if sample else sampled)
        if {"discrete_actions", "continuous_actions"} & set(self.outputs):
            skipped.add("action")  # Kept in some models for older versions of Unity.
        chosen = [name for name in self.outputs if name not in skipped]
        for name in chosen:
            if name not in self.appliers:
                raise ValueError(
                    f"Output {name!r} has no applier. Pass appliers={{{name!r}: ...}}."
                )
        return chosen
