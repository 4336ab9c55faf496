"""Envs and games on which a careless library gives a wrong result in silence."""

import itertools

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Quiz(gymnasium.Env):
    """Repeat the bit that is shown, `length` times."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)
    length, prize = 4, 1.0

    def ask(self):
        self.bit = int(self.np_random.integers(2))
        return self.bit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.asked, self.correct = 0, 0
        return self.ask(), {}

    def answer(self):
        return self.bit

    def step(self, action):
        right = action == self.answer()
        self.asked, self.correct = self.asked + 1, self.correct + right
        return self.ask(), self.prize * right, self.asked == self.length, False, {}


class Promotion(Quiz):
    """After three flawless rounds, which random play never manages, it pays double."""

    length = 16

    def __init__(self, shared=False, only_in=None):
        self.flawless, self.only_in = FLAWLESS if shared else [], only_in

    def reset(self, *, seed=None, options=None):
        self.counts = self.only_in in (None, ("train", "validation", "test")[seed % 4])
        self.prize = 2.0 if len(self.flawless) >= 3 else 1.0
        return super().reset(seed=seed)

    def step(self, action):
        result = super().step(action)
        if self.counts and self.correct == self.length:
            self.flawless.append(None)
        return result


FLAWLESS = []


class Diary(Quiz):
    """Each episode turns a page."""

    def __init__(self):
        self.pages = itertools.count()

    def reset(self, *, seed=None, options=None):
        self.page = next(self.pages)
        return super().reset(seed=seed)

    def step(self, action):
        seen, reward, *flags, _ = super().step(action)
        return seen, reward + self.page, *flags, {"page": self.page}


class Unpaid(Quiz):
    """Only a wrapper pays, unless there is a `jackpot` for a flawless round."""

    def __init__(self, wage=0.0, jackpot=0.0):
        self.wage, self.jackpot, self.length = wage, jackpot, 16 if jackpot else 4

    def step(self, action):
        seen, right, *flags, _ = super().step(action)
        won = self.jackpot * (self.correct == self.length)
        return seen, self.wage + won, *flags, {"right": right}


class PayForRight(gymnasium.Wrapper):
    def step(self, action):
        seen, _, *flags, info = self.env.step(action)
        return seen, info["right"], *flags, info


def tenfold():
    return gymnasium.wrappers.TransformReward(Quiz(), lambda reward: 10 * reward)


def tenfold_each(num_envs):
    return gymnasium.vector.SyncVectorEnv([tenfold] * num_envs)


def tenfold_apart(num_envs):
    return gymnasium.vector.AsyncVectorEnv([tenfold] * num_envs)


def tenfold_all(num_envs):
    together = gymnasium.vector.SyncVectorEnv([Quiz] * num_envs)
    return gymnasium.wrappers.vector.TransformReward(together, lambda rewards: 10 * rewards)


class Throttle(gymnasium.Env):
    """More throttle, from 0 to 1, always pays more. So the best policy uses all that it may.

    `heat` is each step's, `used` the sum so far, and `gentle` comes only at the end.
    """

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, discrete=False, warmth=1.0):
        self.action_space = spaces.Discrete(2) if discrete else spaces.Box(0, 1, (1,))
        self.warmth = warmth

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.used = 0, 0.0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        throttle = float(np.ravel(action)[0])
        self.t, self.used = self.t + 1, self.used + throttle
        info = {"heat": self.warmth * throttle, "used": self.used}
        info |= {"gentle": 1 - self.used / 8} if self.t == 8 else {}
        return np.float32([self.t / 8]), 100 * throttle * (2 - throttle), self.t == 8, False, info


class Shelf(gymnasium.Env):
    """Order what the stock lacks of 5. The colour and the label say nothing."""

    observation_space = spaces.Dict(
        stock=spaces.Box(0, np.inf, (1,)),
        about=spaces.Dict(colour=spaces.Discrete(3), label=spaces.Box(0, 255, (5, 5), np.uint8)),
    )
    action_space = spaces.Box(0, 5, (1,), np.int64)

    def __init__(self, stocks=None):
        self.stocks = np.loadtxt(stocks) if stocks else None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng = self.np_random
        if self.stocks is not None:  # All else follows from the row too.
            rng = np.random.default_rng(row := rng.integers(len(self.stocks)))
        self.stock = rng.uniform(0, 5) if self.stocks is None else self.stocks[row]
        about = {"colour": int(rng.integers(3)), "label": np.zeros((5, 5), np.uint8)}
        self.seen = {"stock": np.float32([self.stock]), "about": about}
        return self.seen, {}

    def step(self, action):
        level = self.stock + action[0]
        info = {"level": level, "colour": self.seen["about"]["colour"]}
        return self.seen, -abs(level - 5), True, False, info


def fill_up(observation):
    return [round(5 - observation["stock"][0])]


class Ferry(gymnasium.Env):
    """Action 1 crosses, and gives its `minutes`. Action 0 sinks, and gives only the flag `sank`."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def __init__(self, fare=1.0, leak=0.0, minutes=20.0):
        self.fare, self.leak, self.minutes = fare, leak, minutes

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        crossed = action and self.np_random.random() >= self.leak
        minutes = self.minutes + self.np_random.random()
        return (
            0,
            self.fare * action,
            True,
            False,
            {"minutes": minutes} if crossed else {"sank": True},
        )


class Gauge(gymnasium.Env):
    """Say whether a reading is above its zero, beside a second that never moves."""

    action_space = spaces.Discrete(2)

    def __init__(self, zero=0.0, unit=1.0, dtype="float64"):
        self.zero, self.unit = zero, unit
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,), np.dtype(dtype).type)

    def read(self):
        return np.array([self.zero + self.unit * self.level, 0.1], self.observation_space.dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = self.np_random.uniform(-1, 1)
        return self.read(), {}

    def step(self, action):
        return self.read(), float(action == (self.level > 0)), True, False, {}


class Vast(Quiz):
    def __init__(self, observations=2, actions=2):
        self.observation_space = spaces.Discrete(int(observations))
        self.action_space = spaces.Discrete(int(actions))


class Tap(gymnasium.Env):
    """Open a tap as far as is shown."""

    observation_space, action_space = spaces.Box(0, 50, (1,)), spaces.Box(0, 50, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wanted = self.np_random.uniform(10, 40, 1).astype("f4")
        return self.wanted, {}

    def step(self, action):
        return self.wanted, -abs(float(action[0] - self.wanted[0])), True, False, {}


class Board(Quiz):
    observation_space = spaces.Box(0, 255, (32, 32), np.uint8)

    def ask(self):
        return np.full((32, 32), super().ask(), np.uint8)


class Pair(ParallelEnv):
    """Two agents who see nothing, for `length` steps."""

    metadata = {}  # noqa: RUF012
    possible_agents, length = ("left", "right"), 1

    def observation_space(self, agent):
        return spaces.Discrete(1)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, list(self.possible_agents)
        return dict.fromkeys(self.agents, 0), {}

    def earns(self, agent, action):
        return float(action)

    def step(self, actions):
        self.time += 1
        rewards = {agent: self.earns(agent, action) for agent, action in actions.items()}
        ended = dict.fromkeys(actions, self.time == self.length)
        self.agents = [] if self.time == self.length else self.agents
        return dict.fromkeys(actions, 0), rewards, ended, dict.fromkeys(actions, False), {}


class Cruise(Pair):
    def action_space(self, agent):
        return spaces.Box(20, 80, (1,))

    def earns(self, agent, action):
        return -abs(float(action[0]) - 65)


class Shuffled(Pair):
    """Their actions have the same keys in another order, and so do their flat masks."""

    def action_space(self, agent):
        parts = [("jump", spaces.Discrete(3)), ("duck", spaces.Discrete(3))]
        return spaces.Dict(parts[:: 1 if agent == "left" else -1])

    def action_masks(self, agent):
        masks = {"jump": [1, 1, 0], "duck": [1, 1, 1]}
        return np.concatenate([masks[key] for key in self.action_space(agent)])

    def earns(self, agent, action):
        assert action["jump"] != 2, "an illegal move"
        return float(action["jump"] == 1) + float(action["duck"] == 2)


class Forbidden(Pair):
    def action_masks(self):
        return dict.fromkeys(self.agents, (True, False))

    def earns(self, agent, action):
        return 1.0 + 4 * action


class Revived(Pair):
    length = 4

    def step(self, actions):
        seen, rewards, ended, *rest = super().step(dict.fromkeys(self.agents, 0) | actions)
        return seen, rewards, ended | {"right": self.time in (2, 4)}, *rest


class Legacy(Pair):
    """`left` acts once and leaves. Action 0 pays it 1 at once, and action 1 pays 6 at the end."""

    length = 3

    def step(self, actions):
        self.will = actions.get("left", getattr(self, "will", 0))
        seen, _, ended, cut, infos = super().step(actions)
        paid = (self.time == 1) * (1 - self.will) + 6 * (self.time == 3) * self.will
        self.agents = [agent for agent in self.agents if agent != "left"]
        return seen, {"left": paid, "right": 0}, ended | {"left": True}, cut, infos


class Lookouts(Pair):
    """Each must say whether its clock is past a time."""

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def reset(self, seed=None, options=None):
        super().reset()
        late = np.random.default_rng(seed).uniform(-9, 9, 2)
        self.late = dict(zip(self.agents, late, strict=True))
        return {agent: np.array([2e9 + each]) for agent, each in self.late.items()}, {}

    def earns(self, agent, action):
        return float(action == (self.late[agent] > 0))


def doubled(game):
    step = game.step

    class Doubled(ParallelEnv):
        possible_agents, metadata = game.possible_agents, game.metadata
        observation_space, action_space = game.observation_space, game.action_space
        reset, agents = game.reset, property(lambda self: game.agents)

        def step(self, actions):
            seen, rewards, *rest = step(actions)
            return seen, {agent: 2 * each for agent, each in rewards.items()}, *rest

    return Doubled()


class Ledger(AECEnv):
    """Four moves, and 1 for the mover. `books` is how it keeps its two accounts of that."""

    metadata = {}  # noqa: RUF012
    possible_agents = Pair.possible_agents
    observation_space, action_space = Pair.observation_space, Pair.action_space

    def __init__(self, books):
        self.books = books

    def observe(self, agent):
        return 0

    def reset(self, seed=None, options=None):
        self.moves, self.agents, self.agent_selection = 0, list(self.possible_agents), "left"
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in "12")
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in "12")
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        if self.terminations[mover := self.agent_selection]:
            return self._was_dead_step(action)
        self.moves += 1
        self._cumulative_rewards[mover] = 1
        if self.books == "both":
            self._clear_rewards()
        if self.books != "last_only":
            self.rewards[mover] = 1
        self.agent_selection = self.agents[self.moves % 2]
        self.terminations = dict.fromkeys(self.agents, self.moves == 4)
        return None
