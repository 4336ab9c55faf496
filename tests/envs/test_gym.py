import numpy as np
import pytest
import toys
from helpers import learner_of, shell, toy_env

from tidyrl.algorithms.ppo.config import PPOConfig
from tidyrl.algorithms.ppo.ppo import PPO
from tidyrl.core.errors import UserError
from tidyrl.core.step import Action
from tidyrl.envs.gym.config import GymConfig
from tidyrl.envs.random_policy import RandomPolicy
from tidyrl.envs.runner import play_steps
from tidyrl.envs.task import open_task
from tidyrl.evaluation.episodes import play
from tidyrl.models.actor_critic import ActorCritic
from tidyrl.models.config import ModelConfig

OBSERVATIONS = [name for name in toys.OBSERVATIONS if name != "text"]
ACTIONS = [name for name in toys.ACTIONS if name != "sequence"]


def learn_a_little(env, **model):
    model = ActorCritic(env.spec, ModelConfig(hidden=(8,), memory_size=4, **model))
    before = model.weights()
    record = learner_of(PPO, PPOConfig(rollout_steps=12, epochs=1), model, env).iterate()
    assert np.isfinite(record["ppo/policy_loss"])
    assert not np.array_equal(before["heads.linear.weight"], model.weights()["heads.linear.weight"])


@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.slow
def test_every_space_trains_with_masks_and_memory(action):
    """The memories take turns, so that each meets every action and every observation."""
    for turn, observation in enumerate(OBSERVATIONS, ACTIONS.index(action)):
        learn_a_little(
            toy_env("Anything", kwargs={"observation": observation, "action": action}),
            memory=("none", "gru", "lstm")[turn % 3],
        )


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("image_last", "image"),
        ("image_first", "image"),
        ("grey", "image"),
        ("matrix", "vector"),
        ("discrete", "categorical"),
    ],
)
def test_observations_are_recognised(name, kind):
    spec = toy_env("Anything", kwargs={"observation": name}).spec.observations["obs"]
    assert (spec.kind, spec.channels_last) == (kind, name == "image_last")


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"observation": "text"}, "observation space at 'note' is Text"),
        ({"action": "sequence"}, "action space is Sequence"),
    ],
)
def test_other_spaces_are_refused_by_name(kwargs, message):
    with pytest.raises(UserError, match=message):
        toy_env("Anything", kwargs=kwargs)


@pytest.mark.parametrize("where", ["info", "nested", "method", "observation"])
@pytest.mark.parametrize(("use_masks", "legal"), [(True, 2), (False, 3)])
def test_masks_are_found_where_people_put_them(where, use_masks, legal):
    env = toy_env("Anything", kwargs={"mask": where}, use_masks=use_masks)
    assert env.reset(np.ones(2, bool), np.arange(2))[1].sum(axis=1).tolist() == [legal, legal]
    assert "action_mask" not in env.spec.observations


def test_an_env_that_the_strict_checker_rejects_is_accepted():
    env = toy_env("Sloppy")
    first, _ = env.reset(np.ones(2, bool), np.arange(2))
    step, _ = env.step(Action.choice(np.zeros(2)))
    assert (first["x"][0].tolist(), step.observation["x"][0].tolist(), step.reward[0]) == (
        [5, 5],
        [6, 5],
        2,
    )
    learn_a_little(toy_env("Sloppy"))


def test_workers_give_the_same_steps_as_one_process():
    histories = []
    for workers, share in ((0, False), (2, False), (1, True)):
        env = toy_env(
            "Anything",
            5,
            kwargs={"observation": "nested", "action": "mixed"},
            workers=workers,
            trainer_share=share,
        )
        steps = [
            transition.step for transition in play_steps(env, RandomPolicy(env.spec.action), 12)
        ]
        histories.append(
            [
                np.hstack(
                    [s.reward, s.done, s.action_mask.ravel(), s.observation["camera"].ravel()]
                )
                for s in steps
            ]
        )
        env.close()
    assert all(np.array_equal(histories[0], other) for other in histories[1:])


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"id": "toys:Guess"}, True),
        ({"id": "toys:Unseeded"}, False),
        ({"id": "toys:Guess", "wrappers": ("NormalizeObservation",)}, False),
    ],
)
def test_the_probe_tells_whether_an_env_can_be_replayed(settings, expected):
    assert (not open_task(GymConfig(**settings)).find_traits().not_replayable) is expected


def test_evaluation_plays_the_same_episodes_with_any_number_of_rows_and_favours_no_length():
    lengths = []
    for rows in (1, 3, 10, 16):
        env = toy_env("ShortOrLong", rows, split="test")
        lengths.append(play(env, RandomPolicy(env.spec.action), 10)["length"].tolist())
    assert all(each == lengths[0] for each in lengths)
    assert set(lengths[0]) == {1, 100}


def test_memory_does_not_survive_an_episode():
    env = toy_env("Anything", 1, kwargs={"action": "box"})
    model = ActorCritic(env.spec, ModelConfig(memory="lstm"))
    actions = [m.step.action.continuous for m in play_steps(env, model, 2) if m.episodes[0] == 1]
    observation, mask = env.reset(np.ones(1, bool), np.array([1]))
    assert np.array_equal(
        model.act(observation, mask, np.zeros((1, 128), np.float32))[0].continuous, actions[0]
    )


def test_mujoco_may_be_asked_for_a_picture_twice_even_without_a_screen(tmp_path):
    pytest.importorskip("mujoco")
    (tmp_path / "twice.py").write_text(
        "from tidyrl.envs.drawing import episode_frames\n"
        "from tidyrl.envs.gym.config import GymConfig\n"
        "from tidyrl.envs.task import open_task\n"
        "for name in ('Hopper-v5', 'Ant-v5'):\n"
        "    list(episode_frames(open_task(GymConfig(id=name)), 'validation', None))\n"
        "print('survived')\n"
    )
    assert "survived" in shell("python twice.py", tmp_path)
