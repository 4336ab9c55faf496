import numpy as np
import pytest
from helpers import drawn, toy_env
from hypothesis import given, settings
from hypothesis import strategies as st

from tidyrl.algorithms.common.collector import Collector
from tidyrl.algorithms.common.replay_buffer import ReplayBuffer
from tidyrl.core.step import Action
from tidyrl.envs.filters.chain import stacked_frames
from tidyrl.envs.gym.config import GymConfig
from tidyrl.envs.task import open_task
from tidyrl.native.routine import Routine
from tidyrl.support.state import chunks_named, load_state, save_state


class Filler:
    """Takes any legal action, and keeps every episode in plain lists beside the buffer."""

    def __init__(self, env, size, frames=1, lives=0):
        self.buffer = ReplayBuffer(env.spec, size, env.num_envs, frames)
        self.rng, self.lives, self.collector = np.random.default_rng(0), lives, Collector(env)
        self.episodes, self.running, self.now = [], {}, self.collector.runner.now
        self.begin = Routine(self.buffer.beginning(self.now))
        self.add = Routine(self.buffer.adding(self.now))

    def fill(self, steps):
        self.collector.collect(self, steps)
        return self.buffer

    def choose(self, observation, action_mask, first):
        self.begin.run()
        for row in np.flatnonzero(first):
            self.episodes.append(self.running.setdefault(row, []))
        self.before = observation
        return Action.choice((self.rng.random(action_mask.shape) * action_mask).argmax(axis=1))

    def observe(self, step):
        self.now.life_lost[:] = lost = self.rng.random(len(step.done)) < self.lives
        self.add.run()
        for row, episode in list(self.running.items()):
            seen = (key(each, row) for each in (self.before, step.observation))
            ended = step.terminated[row] or lost[row]
            episode.append((*seen, step.action.discrete[row, 0], step.reward[row], ended))
            if step.done[row]:
                del self.running[row]

    def expected(self, gamma, n):
        for episode in self.episodes:
            for start, (seen, _, action, _, _) in enumerate(episode):
                steps = episode[start : start + n]
                steps = steps[: next((i + 1 for i, each in enumerate(steps) if each[-1]), n)]
                reward = sum(gamma**i * each[3] for i, each in enumerate(steps))
                discount = 0 if steps[-1][-1] else gamma ** len(steps)
                yield (seen, action, steps[-1][1]), (reward, discount)


def key(observation, row):
    return b"".join(observation[name][row].tobytes() for name in sorted(observation))


@settings(max_examples=15)
@given(
    st.sampled_from(["image_last", "image_first", "grey", "nested", "vector"]),
    *(st.integers(1, 3), st.integers(1, 4), st.integers(1, 4), st.sampled_from([20, 1000])),
)
def test_what_is_drawn_is_what_happened(observation, rows, frames, n, size):
    filters = ({"name": "frame_stack", "frames": frames},)
    kwargs = {"observation": observation}
    env = toy_env("Anything", rows, kwargs=kwargs, filters=filters, max_episode_steps=6)
    filler = Filler(env, size, stacked_frames(filters), lives=0.1)
    batch = drawn(filler.fill(600 // rows), n=n)
    expected = dict(filler.expected(0.9, n))
    assert filler.buffer.count > filler.buffer.capacity or size > 20
    for row in range(300):
        before, after = (key(each, row) for each in (batch.observation, batch.next_observation))
        found = (batch.reward[row], batch.discount[row])
        assert found == pytest.approx(expected[before, batch.discrete[row, 0], after], abs=1e-5)


def test_every_one_of_the_latest_steps_is_drawn_about_equally_often():
    buffer = Filler(toy_env("Counter", 1, kwargs={"length": 999}), size=50).fill(700)
    values, counts = np.unique(drawn(buffer, 20_000).next_observation["obs"], return_counts=True)
    assert values.tolist() == list(range(651, 701))
    assert 320 < counts.min() < counts.max() < 480


@pytest.mark.parametrize("mode", ["NEXT_STEP", "SAME_STEP", "DISABLED"])
@pytest.mark.parametrize("maker", ["synced", "Simulator"])
def test_no_transition_crosses_episodes_in_any_autoreset_mode(maker, mode):
    kwargs = {"mode": mode, "game": "Clock"}
    task = open_task(GymConfig(id=f"habits:{maker}", kwargs=kwargs, num_envs=2)).probed()
    batch = drawn(Filler(task.make("train", 2), 100).fill(40))
    before, after = batch.observation["obs"][:, 0], batch.next_observation["obs"][:, 0]
    assert set(zip(before.tolist(), after.tolist(), strict=True)) == {(n, n + 1) for n in range(4)}


def test_the_mask_after_a_time_limit_is_the_envs_and_an_empty_one_allows_all():
    batch = drawn(Filler(toy_env("Lure", kwargs={"truncate": True}), 100).fill(9))
    assert (batch.next_mask == [True, False]).all()
    assert (batch.discount > 0).all()
    batch = drawn(Filler(toy_env("Stuck", kwargs={"length": 2, "truncate": True}), 100).fill(9))
    assert batch.next_mask[batch.next_observation["obs"][:, 0] == 2].all()


def test_each_reward_is_clipped_before_they_are_summed():
    buffer = Filler(toy_env("Counter", 1, kwargs={"length": 99}), 100).fill(50)
    assert drawn(buffer, gamma=1, n=3, reward_clip=0.5).reward.max() == 1.5


def test_a_frame_is_stored_once_as_bytes_unless_a_later_filter_may_change_it():
    env = toy_env("Anything", kwargs={"observation": "image_last"}, filters=("frame_stack",))
    buffer = ReplayBuffer(env.spec, 10_000, 2, stacked_frames(["frame_stack", "sticky"]))
    assert 10_000 <= buffer.observation["obs"].nbytes / (9 * 8 * 3) < 10_600
    assert stacked_frames(["frame_stack", "mine:Blur"]) == 1


def test_a_state_costs_what_is_new_and_does_not_depend_on_earlier_ones(tmp_path):
    often, once = (Filler(toy_env("Guess", 3), 2000) for _ in range(2))
    pieces, written = tmp_path / "pieces", []
    for _ in range(40):
        save_state(tmp_path / "often", {}, often.fill(30).state_dict(), pieces)
        written.append(len(list(pieces.iterdir())))
    assert max(np.diff(written)) == 2 < len(chunks_named(tmp_path / "often")) == 9
    save_state(tmp_path / "once", {}, once.fill(1200).state_dict())
    assert chunks_named(tmp_path / "once") == chunks_named(tmp_path / "often")

    again = Filler(toy_env("Guess", 3), 2000).buffer
    again.load_state_dict(load_state(tmp_path / "often", pieces))
    np.testing.assert_equal(drawn(again, 5000, n=4), drawn(once.buffer, 5000, n=4))
