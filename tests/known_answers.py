"""Short runs whose bytes are the same on every machine: python tests/known_answers.py THREADS...

It needs only what training imports, so that it also runs where MLflow and DVC are not installed.
"""

import io
import platform
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from importlib.metadata import version
from pathlib import Path

from tidyrl.checkpoints.run_folder import RunFolder
from tidyrl.config.compose import for_training
from tidyrl.config.overrides import as_tree
from tidyrl.envs.function_policy import FunctionPolicy
from tidyrl.envs.gym.config import GymConfig
from tidyrl.envs.runner import play_steps
from tidyrl.envs.task import open_task
from tidyrl.evaluation.recording import TapedEnv, write_dataset
from tidyrl.stages.retrain import retrain
from tidyrl.stages.snapshot import write_snapshot
from tidyrl.support.files import digest

# A minibatch has three or more parts, so that up to three threads each get some.
PPO = "ppo.rollout_steps=96 ppo.minibatch_size=400 ppo.epochs=4 env.num_envs=8"
SEARCH = "env.num_envs=8 train.total_steps=2000"
REPLAY = (
    "env.num_envs=2 model.hidden=[160,144] model.normalise=true train.total_steps=1600 "
    "{0}.rollout_steps=8 {0}.updates_per_step=0.05 {0}.minibatch_size=400 {0}.buffer_size=900"
)
RUNS = {
    "cartpole": f"task=cartpole {PPO} train.total_steps=3072",
    "pendulum": f"task=pendulum {PPO} train.total_steps=3072 ppo.lr_schedule=cosine",
    "vacuum": f"task=vacuum {PPO} train.total_steps=3072 env.max_step=150 env.battery_max=100 "
    "env.train_map_count=3 env.held_out_map_count=2",
    "lstm": f"task=cartpole {PPO} train.total_steps=1536 model.memory=lstm",
    "gru": f"task=pendulum {PPO} train.total_steps=1536 model.memory=gru model.critic=shared",
    **{name: f"task=cartpole algo={name} {SEARCH}" for name in ("pgpe", "rwr", "reps", "eppo")},
    "dqn": f"task=cartpole algo=dqn {REPLAY.format('dqn')} dqn.duelling=true dqn.n_steps=3",
    "sac": f"task=pendulum algo=sac {REPLAY.format('sac')}",
    "bc": "task=pendulum algo=bc bc.demonstrations=demos bc.minibatch_size=400 "
    "train.total_steps=2e4",
    "self_play": f"task=pettingzoo env.id=games:Nim env.self_play=true {PPO} ppo.pool_every=700 "
    "train.total_steps=3072",
}
# The last weights' hash, and one of all the checkpoints' states, validations and curves.
ANSWERS = {
    "cartpole": ("581c8edb8c1caa66", "4eb7dc229a0af07a"),
    "pendulum": ("ad879965f5ef88d7", "9d17ac8ff15a7936"),
    "vacuum": ("9f26eaca88ad0659", "5a7802bb8b1a13bc"),
    "lstm": ("360852df982d89a9", "885dcae492f3eee2"),
    "gru": ("2a0e59a6aa936e29", "08492ac3744ccc8b"),
    "pgpe": ("8fc2db83e7a8c80f", "6ae6489018126b15"),
    "rwr": ("7e341f5224bfe6df", "decd79c6c18d52df"),
    "reps": ("86b5fa7b451af6b5", "4543bb9fedff96a5"),
    "eppo": ("257b550b04243211", "cad2af0595935e6f"),
    "dqn": ("da4d18cba5827d49", "97458305542f060e"),
    "sac": ("293b15dd64aeb76c", "198270f5babb208c"),
    "bc": ("fbfaa631fc89f515", "7c5dea22ccc7c2d1"),
    "self_play": ("18fe950ddfb8d271", "5a240147a2dc1f9a"),
}


def record_demonstrations():
    taped = TapedEnv(open_task(GymConfig(id="Pendulum-v1")).bare("train", 2))
    rule = FunctionPolicy(lambda seen: seen[2:].clip(-2, 2), taped.spec)
    Path("demos").mkdir()
    takes = taped.in_order(play_steps(taped, rule, 4))
    write_dataset(Path("demos"), takes, taped.spec, (), 0, "demos-v0", "a rule")


def answer(name, threads):
    common = f"train.threads={threads} train.validation_episodes=3 train.validate_every=1500"
    with tempfile.TemporaryDirectory() as folder, chdir(folder), redirect_stdout(io.StringIO()):
        if "demos" in RUNS[name]:
            record_demonstrations()
        config = for_training(as_tree(f"{RUNS[name]} {common}".split())).config
        write_snapshot(config, run := RunFolder(Path(folder)), None, None)
        retrain(run, config.train.total_steps)
        history = run.checkpoint("final").history()
    timed = ("speed/", "seconds/")
    curves = [{k: v for k, v in row.items() if not k.startswith(timed)} for row in history.curves]
    everything = digest([history.checkpoints, curves])
    return history.checkpoints[-1]["weights_sha256"][:16], everything[:16]


if __name__ == "__main__":
    libraries = (f"{name} {version(name)}" for name in ("numpy", "numba", "torch", "gymnasium"))
    print(f"{platform.machine()}, Python {platform.python_version()}", *libraries, sep=", ")
    wrong = 0
    for threads in sys.argv[1:]:
        for name in RUNS:
            right = (found := answer(name, threads)) == ANSWERS[name]
            print(f"{name}, threads={threads}:", *found, "right" if right else "WRONG", flush=True)
            wrong += not right
    sys.exit(wrong)
