"""Small envs and other parts, written as users write them. Projects get this as mine.py."""

import os
import random
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import PendulumEnv

from tidyrl.core.record import Record
from tidyrl.envs.batch import BatchEnv
from tidyrl.envs.filters import Filter

PRIZE = 1.0


class Counter(gymnasium.Env):
    """Observes how many steps it has taken, and earns 1 for each."""

    observation_space = spaces.Box(0, 1000, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=3, truncate=False, constant=False):
        self.length, self.truncate, self.constant = length, truncate, constant

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        over = self.t >= self.length
        seen = np.full(1, 0 if self.constant else self.t, np.float32)
        return seen, 1.0, over and not self.truncate, over and self.truncate, {}


class ShortOrLong(Counter):
    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.length = self.np_random.choice([1, 100])
        return result


class Guess(gymnasium.Env):
    """Say whether the observation is above its centre. Files in the folder make it misbehave."""

    action_space = spaces.Discrete(2)
    steps_taken = 0

    def __init__(self, centre=0.0, size=1):
        self.centre = centre
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,))

    def draw(self):
        self.value = self.np_random.normal(size=self.observation_space.shape)
        return self.value + self.centre

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.training = seed % 4 == 0
        return self.draw(), {}

    def step(self, action):
        right = action == (self.value[0] > 0)
        self.t += 1
        self.steps_taken += 1
        seen, reward = self.draw(), PRIZE * right
        if self.training and self.steps_taken > 70:
            if Path("crash").exists():
                raise RuntimeError("the motor fell off")
            if Path("die").exists():
                os._exit(7)
            home = Path(os.environ.get("DVC_ROOT", "."))  # A DVC experiment runs in a copy of it.
            while (home / "hold").exists():
                (home / "held").touch()
                time.sleep(0.01)
            seen = seen * np.nan if Path("nan_observation").exists() else seen
            reward = np.nan if Path("nan_reward").exists() else reward
        return seen, reward, self.t >= 7, False, {"is_success": right}


class SlowToValidate(Guess):
    """While the file `dawdle` exists, a validation episode never ends."""

    def step(self, action):
        if not self.training and Path("dawdle").exists() and list(Path().glob(".tidyrl/*/env")):
            self.stalled = getattr(self, "stalled", 0) + 1
            if self.stalled > 1:
                Path("held").touch()
                time.sleep(0.01)
                return self.value, 0.0, False, False, {}
        return super().step(action)


class Reporting(Counter):
    """Its episodes take turns through `reports`, for the info of their last step."""

    def __init__(self, reports):
        super().__init__()
        self.reports = reports

    def reset(self, *, seed=None, options=None):
        self.report = self.reports[(seed >> 2) % len(self.reports)]
        return super().reset(seed=seed)

    def step(self, action):
        *result, _ = super().step(action)
        return *result, {name: float(value) for name, value in self.report.items() if result[2]}


class PriceList(Counter):
    """Pays `prices[action]` for each step."""

    def __init__(self, prices):
        super().__init__()
        self.prices = prices

    def step(self, action):
        seen, _, *rest = super().step(action)
        return seen, float(self.prices.get(int(action), 0)), *rest


class Market(Guess):
    """Pays the number in a file for each right guess. With a negative one, it pays to be wrong."""

    def __init__(self, prize="prize.txt", **ignored):
        super().__init__()
        self.prize = float(Path(prize).read_text())

    def step(self, action):
        seen, reward, *rest = super().step(action)
        return seen, self.prize * reward, *rest


class Unseeded(Guess):
    def draw(self):
        return super().draw() + random.SystemRandom().random()


class Sloppy(gymnasium.Env):
    """No options, lists and wrong dtypes, a reward in an array, and one buffer for all steps."""

    observation_space = spaces.Dict({"x": spaces.Box(0, 1, (2,)), "n": spaces.Discrete(9)})
    action_space = spaces.Discrete(2)

    def reset(self, seed=None):
        self.buffer = [5, 5]
        return {"x": self.buffer, "n": np.array([0])}, {}

    def step(self, action):
        self.buffer[0] += 1
        return {"x": self.buffer, "n": 1.0}, np.array([2.0]), np.int8(self.buffer[0] > 7), 0, {}


OBSERVATIONS = {
    "vector": spaces.Box(-5, 5, (3,), np.float64),
    "matrix": spaces.Box(-1, 1, (2, 3)),
    "scalar": spaces.Box(-1, 1, ()),
    "discrete": spaces.Discrete(4, start=-1),
    "multi_discrete": spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[0, 1], [0, 5]]),
    "multi_binary": spaces.MultiBinary([2, 2]),
    "image_last": spaces.Box(0, 255, (9, 8, 3), np.uint8),
    "image_first": spaces.Box(0, 1, (2, 36, 40)),
    "grey": spaces.Box(0, 255, (8, 8), np.uint8),
    "nested": spaces.Dict(
        {
            "camera": spaces.Box(0, 255, (8, 8, 1), np.uint8),
            "body": spaces.Tuple((spaces.Box(90, 110, (2,)), spaces.Discrete(3))),
        }
    ),
    "tuple": spaces.Tuple((spaces.Discrete(3), spaces.Box(-1, 1, (2,)))),
    "text": spaces.Dict({"note": spaces.Text(5)}),
}
ACTIONS = {
    "discrete": spaces.Discrete(3, start=2),
    "multi_discrete": spaces.MultiDiscrete([3, 2, 4]),
    "multi_binary": spaces.MultiBinary(3),
    "box": spaces.Box(np.float32([[-2, 0]]), np.float32([[2, 10]])),
    "whole": spaces.Box(0, 5, (2,), np.int32),
    "mixed": spaces.Dict({"aim": spaces.Box(-1, 3, (2,)), "fire": spaces.Discrete(3)}),
    "tuple": spaces.Tuple((spaces.Discrete(2), spaces.Box(-1, 1, (1,)))),
    "sequence": spaces.Sequence(spaces.Discrete(2)),
}


class Anything(gymnasium.Env):
    """Random observations of any space. It insists on legal actions of its own space."""

    def __init__(self, observation="vector", action="discrete", mask="info"):
        import copy

        self.observed, self.where = copy.deepcopy(OBSERVATIONS[observation]), mask
        self.observation_space, self.action_space = self.observed, ACTIONS[action]
        self.sizes = {
            "discrete": [3],
            "multi_discrete": [3, 2, 4],
            "multi_binary": [2] * 3,
            "mixed": [3],
            "tuple": [2],
        }.get(action, [])
        if mask == "observation":
            self.observation_space = spaces.Dict(
                {"x": self.observed, "action_mask": spaces.MultiBinary(3)}
            )
        if mask == "method":
            self.action_masks = lambda: np.concatenate(self.masks)

    def show(self):
        self.masks = [np.arange(n) != self.np_random.integers(max(n, 3)) for n in self.sizes]
        seen = self.observed.sample()
        if self.where == "observation":
            return {"x": seen, "action_mask": self.masks[0].astype(np.int8)}, {}
        if self.where == "nested":
            return seen, {"action_mask": tuple(self.masks)}
        return seen, {
            "action_mask": np.concatenate(self.masks)
        } if self.where == "info" and self.masks else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observed.seed(seed)
        return self.show()

    def step(self, action):
        assert self.action_space.contains(action), action
        self.last = action
        chosen = (
            action["fire"]
            if isinstance(action, dict)
            else action[0]
            if isinstance(action, tuple)
            else action
        )
        start = getattr(self.action_space, "start", 0)
        for mask, choice in zip(self.masks, np.ravel(chosen - start), strict=False):
            assert mask[choice] or self.where == "none", "an illegal action"
        seen, info = self.show()
        return seen, self.np_random.random(), self.np_random.random() < 0.1, False, info


class Recall(gymnasium.Env):
    """A cue is shown once. Three steps later, repeat it. The tempting action 2 is masked."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(3)

    def action_masks(self):
        return [True, True, False]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.t = self.np_random.integers(2), 0
        return np.array([2 * self.cue - 1, 0]), {}

    def step(self, action):
        self.t += 1
        reward = 5 if action == 2 else self.t == 3 and action == self.cue
        return np.array([0, self.t == 2]), float(reward), self.t == 3, False, {}


class Stuck(Counter):
    def action_masks(self):
        return [self.t < 2, False]


class Aim(Guess):
    """Answer with three times the observation."""

    action_space = spaces.Box(-10, 10, (1,))

    def step(self, action):
        miss = abs(float(action[0]) - 3 * self.value[0])
        return self.draw(), -miss, True, False, {}


class Doubled(Filter):
    def __init__(self, spec, num_envs, factor=2):
        super().__init__(spec, num_envs)
        self.factor = factor

    def observation(self, observation, rows):
        doubled = {name: array * self.factor for name, array in observation.items()}
        return doubled, Record({"filter/factor": self.factor})


class Mirrored(Filter):
    def action(self, action, rows):
        return action._replace(discrete=1 - action.discrete), Record()


def dropout_encoder(shapes):
    import torch

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(
                torch.nn.Linear(shapes["obs"][0], 12), torch.nn.Dropout(0.2)
            )

        def forward(self, inputs):
            return self.layers(inputs["obs"])

    return Net()


def exotic_encoder(shapes):
    import torch

    class Net(torch.nn.Module):
        def forward(self, inputs):
            return torch.special.i0(inputs["obs"])

    return Net()


def perfect_aim(observation):
    return 3 * observation


def perfect_guess(observation):
    return int(observation[0] > 0)


class Tally(BatchEnv):
    """Adds up its actions, of which only 2 is legal."""

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Discrete(3)

    def __init__(self, num_envs, width=1):
        self.totals = np.zeros((num_envs, width))

    def reset(self, rows, seeds):
        self.totals[rows] = 0
        return self.totals

    def step(self, rows, actions):
        self.totals[rows, 0] += actions[rows]
        return self.totals, actions, np.zeros_like(rows), {"total": self.totals[:, 0]}

    def action_masks(self):
        return np.tile([False, False, True], (len(self.totals), 1))


class Lure(Counter):
    """Action 1 earns 5, but is legal only at the start. No step after that is worth over 1."""

    def action_masks(self):
        return np.array([True, self.t == 0])

    def step(self, action):
        assert self.action_masks()[action], "an illegal action"
        seen, reward, *rest = super().step(action)
        return seen * 0, reward + 4 * action, *rest


class Reach(Counter):
    """Counter, with a continuous action that makes no difference."""

    action_space = spaces.Box(-1, 1, (1,))


class Boundless(Counter):
    action_space = spaces.Box(-np.inf, np.inf, (1,))


class Multiplied(gymnasium.RewardWrapper):
    def __init__(self, env, factor):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return self.factor * reward


class RoundedPendulum(PendulumEnv):
    """Gymnasium's own has the last bits of the system's sine in its state and its rewards."""

    def step(self, action):
        result = super().step(action)
        self.state = np.float64(np.float32(self.state))
        return result[0], float(np.float32(result[1])), *result[2:]
