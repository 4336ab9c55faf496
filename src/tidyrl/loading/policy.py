"""A checkpoint's torch policy, acting on an env's own observations."""

import copy
import os
from pathlib import Path
from typing import Any

import numpy as np

from tidyrl.core.errors import UserError, suggest
from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import Action, Array
from tidyrl.envs.filters.chain import Chain
from tidyrl.exporters.policy_onnx import describe
from tidyrl.loading.current_env import policy_references
from tidyrl.loading.trained import load_model
from tidyrl.models.actor import Actor
from tidyrl.provenance.trust import imported_first, source_to_run
from tidyrl.runs.checkpoint import MANIFEST, Checkpoint, sealed
from tidyrl.runs.disk_errors import explained_disk_errors
from tidyrl.runs.output import Output
from tidyrl.runs.run_folder import RECORD
from tidyrl.support.files import sha256, write_files, write_json
from tidyrl.support.state import WEIGHTS_FILE, encode_arrays


class TrainedPolicy:
    """A trained policy. It keeps the memory and the filters' state of each row, until `reset`."""

    def __init__(self, checkpoint: Checkpoint, trust: bool) -> None:
        self.run_id, self.weights_sha256 = checkpoint.run_id, checkpoint.weights_sha256
        recorded = checkpoint.source if policy_references(checkpoint) else {}
        self._source = source_to_run(recorded, checkpoint.places, trust, "trust=True")
        self._filters = checkpoint.config["env"].get("filters", ())
        self._rng = np.random.default_rng(0)
        with imported_first(self._source):
            self.model = load_model(checkpoint)
        self._policies = self.model.by_policy()
        self._specs = self.model.spec_by_policy(checkpoint.bare_spec)
        first = next(iter(self._policies))
        self._use(self._policies[first], self._specs[first])
        # For `save`. The folder may be replaced or gone by then.
        self._manifest = checkpoint.manifest
        self._files = {
            name: (checkpoint.folder / name).read_bytes() for name in self._manifest["files"]
        }

    def __getitem__(self, name: str) -> "TrainedPolicy":
        """One of the policies of a run with several agents. Each call gives a new memory."""
        if name not in self._policies:
            raise UserError(f"The run has no policy {name!r}. {suggest(name, self._policies)}")
        one = copy.copy(self)
        one._policies = {name: (policy := self._policies[name])}
        one._use(policy, self._specs[name])
        return one

    def _use(self, actor: Actor, spec: EnvSpec) -> None:
        self._actor, self._spec, self._interface = actor, spec, describe(spec)
        self._start(rows=1)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a checkpoint folder, with the weights that `model` has now."""
        folder, manifest = Path(os.path.expanduser(path)), self._manifest
        if (folder / RECORD).exists():
            raise UserError(f"{folder} holds a run, which would be loaded instead. Name another.")
        weights = encode_arrays(self.model.weights())
        if sha256(weights) != self.weights_sha256:  # No run has trained these.
            hashes = manifest["files"] | {WEIGHTS_FILE: sha256(weights)}
            manifest = manifest | {"files": hashes, "run_id": sha256(weights)[:32]}
        with explained_disk_errors(), Output(folder).claimed() as output:
            write_files(output.staging("policy"), self._files | {WEIGHTS_FILE: weights})
            write_json(output.staging("policy") / MANIFEST, sealed(manifest))
            output.publish()
        return folder

    def _start(self, rows: int) -> None:
        with imported_first(self._source):
            self._chain = Chain(self._filters, self._spec, rows)
        self._memory = np.zeros((rows, self._actor.memory_size), np.float32)
        self.reset()

    def reset(self, rows: Any = slice(None)) -> None:
        """Start a new episode in these rows (indices or a mask), or in all."""
        starting = np.zeros(len(self._memory), bool)
        starting[rows] = True
        self._memory[starting] = 0
        self._chain.reset(starting, self._rng.integers(2**31, size=len(starting)))

    def act(self, obs: Any, mask: Any = None, *, sample: bool = False) -> Any:
        """The action for one observation, or the actions for a batch. A new batch size resets."""
        if len(self._policies) > 1:
            raise UserError(f"The run has the policies {list(self._policies)}. Use policy[NAME].")
        named = self._interface.named(obs)
        if mask is None and self._interface.branches:
            mask = named.get("action_mask")
        shapes = {name: array.shape for name, array in self._spec.observations.items()}
        single = all(np.shape(named.get(name, ())) == shape for name, shape in shapes.items())
        if single:
            named = {name: np.asarray(named[name])[None] for name in shapes}
            mask = None if mask is None else np.hstack(mask)[None]
        observation, legal = self._interface.read(named, mask)
        actions = self._interface.actions(*self._decide(observation, legal, sample))
        if not single:
            return actions
        return {k: v[0] for k, v in actions.items()} if isinstance(actions, dict) else actions[0]

    def _decide(self, observation: dict[str, Array], mask: Array, sample: bool) -> Action:
        if len(mask) != len(self._memory):
            self._start(len(mask))
        rows = np.ones(len(mask), bool)
        copies = {name: array.copy() for name, array in observation.items()}
        seen, legal, _ = self._chain.to_policy(copies, mask, rows)
        action, self._memory = self._actor.act(
            seen, legal, self._memory, self._rng if sample else None
        )
        action, spec = self._chain.to_env(action, rows)[0], self._spec.action
        return Action(action.discrete + np.array(spec.start, int), spec.as_taken(action.continuous))
