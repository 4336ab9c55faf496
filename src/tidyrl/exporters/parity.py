"""Holding an exported graph to the torch policy, on real episodes."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import islice

import numpy as np
import torch

from tidyrl.algorithms.common.ranges import Ranges
from tidyrl.core.errors import TidyError
from tidyrl.core.protocols import Env
from tidyrl.core.step import Action, Array, Observation, Step
from tidyrl.envs.checks import saying_when
from tidyrl.envs.filters.actions import Sticky
from tidyrl.envs.filters.chain import Chain
from tidyrl.envs.runner import Runner
from tidyrl.exporters.unity import action_range, to_sensors
from tidyrl.models.actor import Actor
from tidyrl.models.heads import TIE, Heads
from tidyrl.native.routine import Routine
from tidyrl.runtime.interface import METADATA_KEY
from tidyrl.runtime.player import Player
from tidyrl.user_code.plugins import Named

ROWS, STEPS = 4, 200
TOLERANCE = 1e-4
# How far two runtimes may differ in a logit, as a share of its size.
ROUNDING = 4e-6


class ParityError(TidyError):
    def __init__(self, what: str, step: int) -> None:
        super().__init__(
            f"The export's {what} differ from the policy's at step {step}. Nothing was written."
        )


def check_parity(
    graph: bytes, model: Actor, env: Env, filters: Sequence[Named]
) -> dict[str, Array]:
    """Check a graph on the unfiltered `env`'s observations.

    It must give the actions that the env got.

    Returns the range of those observations.
    """
    runner, ranges = Runner(env), Ranges(env.spec)
    with saying_when(lambda: "In checking the export"):
        runner.start(np.ones(env.num_envs, bool), np.arange(env.num_envs))
        for transition in islice(runner.play(_Both(graph, model, env, filters)), STEPS):
            Routine(ranges.adding(transition.observation)).run()
    return ranges.state_dict()


class _Both:
    """An Agent that asks the model and the graph, and insists that they agree.

    The rows go to the runtime in two batches, whose sizes change from step to step. Sticky
    actions are chance, and are left out on both sides.
    """

    def __init__(self, graph: bytes, model: Actor, env: Env, filters: Sequence[Named]) -> None:
        self.model, self.player = model, Player(graph)
        self.chain, interface = Chain(filters, env.spec, env.num_envs), self.player.interface
        self.chain.filters = [
            filter_ for filter_ in self.chain.filters if type(filter_) is not Sticky
        ]
        interface.filters = [
            described for described in interface.filters if described["name"] != "sticky"
        ]
        self.running, self.time = np.ones(env.num_envs, bool), 0
        self.chain.reset(self.running, np.arange(env.num_envs))
        self.memory = np.zeros((env.num_envs, model.memory_size), np.float32)

    def choose(self, observation: Observation, action_mask: Array, first: Array) -> Action:
        chain, running = self.chain, self.running
        seen, legal, _ = chain.to_policy(observation, action_mask, running)
        clear = _clear_choices(self.model, seen, legal, self.memory)
        action, self.memory = self.model.act(seen, legal, self.memory)
        action, _ = chain.to_env(action, running)
        for rows in filter(len, np.split(np.flatnonzero(running), [self.time % len(running)])):
            part = {name: array[rows] for name, array in observation.items()}
            theirs, memory = _exported_action(self.player, chain, part, action_mask[rows], rows)
            ours = Action(action.discrete[rows], action.continuous[rows])
            _compare(chain, ours, theirs, clear[rows], self.time)
            if not np.allclose(memory, self.memory[rows], TOLERANCE, TOLERANCE):
                raise ParityError("memories", self.time)
            self.memory[rows] = memory  # or rounding would add up over the episode
        return action

    def observe(self, step: Step) -> None:
        self.running, self.time = self.running & ~step.done, self.time + 1


@torch.no_grad()
def _clear_choices(model: Actor, observation: Observation, mask: Array, memory: Array) -> Array:
    """For each row and branch, whether the best choice leads by more than rounding can undo."""
    sizes = [np.zeros((len(mask), 1))]
    with ExitStack() as hooks:
        for heads in (module for module in model.modules() if isinstance(module, Heads)):
            hooks.enter_context(
                heads.linear.register_forward_hook(
                    lambda *call: sizes.append(call[-1].abs().amax(dim=1, keepdim=True).numpy())
                )
            )
        distribution, _ = model(*model.tensors(observation, mask, memory))
    # Log-probabilities are differences of logits, and carry the rounding of large ones, such as Q.
    rounding = ROUNDING * np.max(sizes, axis=0)
    log_probs, slices = distribution.log_probs.numpy(), model.spec.action.slices
    clear = np.ones((len(mask), len(slices)), bool)
    for branch, columns in enumerate(slices):
        behind = log_probs[:, columns].max(axis=1, keepdims=True) - log_probs[:, columns]
        is_close = behind < np.maximum(TOLERANCE, rounding)
        # An exact tie of small logits is clear too: both sides take its lowest index.
        is_exact = (is_close == (behind == 0)).all(axis=1) & (rounding[:, 0] < TIE)
        clear[:, branch] = (is_close.sum(axis=1) == 1) | is_exact
    return clear


def _exported_action(
    player: Player, chain: Chain, observation: Observation, mask: Array, ids: Array
) -> tuple[Action, Array]:
    for_unity = METADATA_KEY not in player.metadata
    given = to_sensors(chain.source, observation) if for_unity else observation
    decision = player.decide(given, mask, agent_ids=ids.tolist())
    nothing = np.zeros((len(ids), 0), np.int64)
    discrete = nothing if decision.discrete is None else decision.discrete - player.interface.start
    continuous = nothing if decision.continuous is None else decision.continuous
    if for_unity and continuous.size:
        centre, half = action_range(chain)
        continuous = centre + half * continuous
    memory = next(iter(decision.memory.values()), nothing)
    return Action(discrete, continuous), memory.reshape(len(ids), memory.shape[-1])


def _compare(chain: Chain, ours: Action, theirs: Action, clear: Array, time: int) -> None:
    if (ours.discrete != theirs.discrete)[clear].any():
        raise ParityError("discrete actions", time)
    spec = chain.source.action
    if spec.low:
        taken = spec.as_taken(ours.continuous)
        span = np.subtract(spec.high, spec.low)
        allowed = TOLERANCE * np.maximum(np.where(span < 1e30, span, 1), abs(taken))
        if not (abs(theirs.continuous - taken) <= np.maximum(allowed, TOLERANCE)).all():
            raise ParityError("continuous actions", time)
