"""The simulator, a feature module and a reward module, joined into an Env."""

import numba
import numpy as np

from tidyrl.core.errors import UserError, suggest
from tidyrl.core.record import Record
from tidyrl.core.seeding import Split, episode_seed, stream
from tidyrl.core.spec import ActionSpec, ArraySpec, EnvSpec
from tidyrl.core.step import Action, Array, Observation, Step
from tidyrl.envs.vacuum import simulator
from tidyrl.envs.vacuum.config import LOSSES, VacuumConfig
from tidyrl.envs.vacuum.modules import compile_errors, load_module
from tidyrl.envs.vacuum.sight import MOVE_NAMES
from tidyrl.envs.vacuum.simulator import COLLISION, FLAT, RUNNING, TIME_UP
from tidyrl.native.compiled import use_threads
from tidyrl.support.cores import ThreadChooser

# Fewer rows than this are not worth a thread.
ROWS_PER_THREAD = 4


class VacuumEnv:
    """The vacuum game as an Env. Episode i is played on map i, counting round."""

    def __init__(
        self,
        config: VacuumConfig,
        maps: Array,
        num_envs: int,
        split: Split,
        seed: int = 0,
    ) -> None:
        self.config, self.maps, self.num_envs = config, maps, num_envs
        self.split, self.seed = split, seed
        self.features = load_module(config.features, "env.features", config.compile)
        self.reward = load_module(config.reward, "env.reward", config.compile)
        shaping = getattr(self.features, "SHAPING", {})
        for name in shaping.keys() - set(self.features.MOVE_FEATURES):
            raise UserError(f"env.features: SHAPING has {name!r}, which is not in MOVE_FEATURES.")
        self.shaped = {name: list(self.features.MOVE_FEATURES).index(name) for name in shaping}
        weights = shaping | self.reward.WEIGHTS
        for name in config.reward_weights.keys() - weights.keys():
            remedy = suggest(name, weights)
            raise UserError(f"env.reward_weights.{name}: the reward has no such term. {remedy}")
        weights |= config.reward_weights
        self.weights = {name: np.full(num_envs, weight, float) for name, weight in weights.items()}

        moves = ArraySpec((len(MOVE_NAMES), len(self.features.MOVE_FEATURES)), kind="per_action")
        state = ArraySpec((len(self.features.STATE_FEATURES),))
        action = ActionSpec.choice(len(MOVE_NAMES), MOVE_NAMES)
        self.spec = EnvSpec({"moves": moves, "state": state}, action)

        self.games = simulator.new_games(num_envs)
        self.sights = self.games.sight
        self.memories = np.zeros(num_envs, self.features.MEMORY).view(np.recarray)
        self.moves = np.zeros((num_envs, *moves.shape), np.float32)
        self.state = np.zeros((num_envs, *state.shape), np.float32)
        self.action_mask = np.ones((num_envs, len(MOVE_NAMES)), bool)
        may_share = config.compile and hasattr(self.features, "observe_together")
        most = min(num_envs // ROWS_PER_THREAD, numba.config.NUMBA_NUM_THREADS) if may_share else 1
        self.threads = ThreadChooser(max(most, 1))
        # It runs once now, so that compiling it does not count as time spent learning.
        self._describe(np.zeros(0, np.int64), self.threads.counts[0])

    def reset(self, rows: Array, episodes: Array) -> tuple[Observation, Array]:
        for row in np.flatnonzero(rows).tolist():
            episode = int(episodes[row])
            seed = episode_seed(self.split, self.seed, episode)
            rng = stream(seed, "settings")
            settings = self.config.drawn(rng)
            if self.split == "train":
                settings = settings.for_training(rng, first=episode < self.config.num_envs)
            layout = self.maps[episode % len(self.maps)]
            simulator.start(self.games, row, layout, settings, stream(seed, "vacuum"))
            self.memories[row] = np.zeros((), self.features.MEMORY)
        return self._observe(rows)

    def step(self, action: Action) -> tuple[Step, Record]:
        moves = np.ascontiguousarray(action.discrete[:, 0])
        if moves.min() < 0 or moves.max() >= len(MOVE_NAMES):
            raise UserError(f"The vacuum's actions are 0 to 7, but it was given {moves.tolist()}.")
        status = self.games.status
        running = status == RUNNING
        simulator.advance(self.games, moves)
        terms = {name: values * running for name, values in self._terms(moves).items()}
        flat, collision = status == FLAT, status == COLLISION
        step = Step(
            action,
            *self._observe(running),
            reward=sum(terms.values(), np.zeros(self.num_envs)),
            terminated=running & (flat | collision),
            truncated=running & (status == TIME_UP),
            info={
                "score": self.sights["score"].copy(),
                "failure": flat | collision,
                "flat": flat,
                "collision": collision,
                "charges": self.games.charges.copy(),
                **dict(zip(LOSSES, simulator.lost_points(self.games), strict=True)),
            },
        )
        return step, Record({f"reward/{name}": values[running] for name, values in terms.items()})

    def _terms(self, moves: Array) -> dict[str, Array]:
        taken = self.moves[np.arange(self.num_envs), moves]
        terms = {name: taken[:, index] for name, index in self.shaped.items()}
        with compile_errors(self.reward):
            terms |= self.reward.terms(self.games)
        for name, values in terms.items():
            if name not in self.weights:
                raise UserError(f"env.reward: the term {name!r} has no weight. Add it to WEIGHTS.")
            if np.shape(values) not in ((), (self.num_envs,)):
                raise UserError(f"env.reward: the term {name!r} must be one number for each game.")
        return {name: self.weights[name] * values for name, values in terms.items()}

    def _observe(self, rows: Array) -> tuple[Observation, Array]:
        chosen = np.flatnonzero(rows)
        if len(chosen) < 2 * ROWS_PER_THREAD:
            self._describe(chosen, threads=1)
        else:
            self._describe(chosen, self.threads.choose())
            self.threads.done(len(chosen))
        return {"moves": self.moves.copy(), "state": self.state.copy()}, self.action_mask.copy()

    def _describe(self, rows: Array, threads: int) -> None:
        arrays = (self.sights, self.memories, rows, self.moves, self.state, self.action_mask)
        with compile_errors(self.features):
            if threads > 1:
                use_threads(threads)
                self.features.observe_together(*arrays, threads)
            else:
                self.features.observe(*arrays)

    def render(self, row: int) -> Array:
        from tidyrl.envs.vacuum.rendering import draw_game

        return draw_game(self.games[row])

    def close(self) -> None:
        pass
