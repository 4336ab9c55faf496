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

from tidyrl.compiler import threads as threads_module
from tidyrl.config.overrides import as_tree
from tidyrl.envs.function_policy import FunctionPolicy
from tidyrl.envs.gym.config import GymConfig
from tidyrl.envs.runner import play_steps
from tidyrl.envs.task import open_task
from tidyrl.evaluation.recording import TapedEnv, write_dataset
from tidyrl.loading.configs import for_training
from tidyrl.runs.run_folder import RunFolder
from tidyrl.stages.retrain import retrain
from tidyrl.support.files import digest
from tidyrl.training.snapshot import write_snapshot

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))

# A minibatch is large enough for three threads.
PPO = "ppo.rollout_steps=96 ppo.minibatch_size=400 ppo.epochs=4 env.num_envs=8"
SWING = "env.id=toys:RoundedPendulum env.max_episode_steps=200"
SEARCH = "env.num_envs=8 train.total_steps=2000"
REPLAY = (
    "env.num_envs=2 model.hidden=[160,144] model.normalise=true train.total_steps=1600 "
    "{0}.rollout_steps=8 {0}.updates_per_step=0.05 {0}.minibatch_size=400 {0}.buffer_size=900"
)
RUNS = {
    "cartpole": f"task=cartpole {PPO} train.total_steps=3072",
    "pendulum": f"task=pendulum {SWING} {PPO} train.total_steps=3072 ppo.lr_schedule=cosine",
    "vacuum": f"task=vacuum {PPO} train.total_steps=3072 env.max_step=150 env.battery_max=100 "
    "env.train_map_count=3 env.held_out_map_count=2",
    "lstm": f"task=cartpole {PPO} train.total_steps=1536 model.memory=lstm",
    "gru": f"task=pendulum {SWING} {PPO} train.total_steps=1536 model.memory=gru "
    "model.critic=shared",
    **{name: f"task=cartpole algo={name} {SEARCH}" for name in ("pgpe", "rwr", "reps", "eppo")},
    "dqn": f"task=cartpole algo=dqn {REPLAY.format('dqn')} dqn.duelling=true dqn.n_steps=3",
    "sac": f"task=pendulum {SWING} algo=sac {REPLAY.format('sac')}",
    "bc": f"task=pendulum {SWING} algo=bc bc.demonstrations=demos bc.minibatch_size=400 "
    "train.total_steps=2e4",
    "iql": f"task=pendulum {SWING} algo=iql iql.demonstrations=demos iql.hidden=[32] "
    "train.total_steps=1e4",
    "residual": f"task=cartpole {PPO} train.total_steps=1536 model.encoder=residual:Residual "
    "ppo.extra_losses=[value_head:ValueHead] ppo.target_kl=0.01",
    "penalised": f"task=cartpole {PPO} train.total_steps=1536 algo=penalised:Penalised",
    "rnd": f"task=cartpole {PPO} train.total_steps=1536 algo=rnd:RND",
    "td3": f"task=pendulum {SWING} algo=td3:TD3 {REPLAY.format('td3')}",
    "zoo": f"task=cartpole {PPO} train.total_steps=1536 model.encoder=methods:Zoo "
    "model.critic_encoder=mlp algo=methods:WithMuon",
    "any_env": f"task=gym env.id=ailing:Order {PPO} train.total_steps=1536 ppo.gamma=0.999 "
    "train.clone=ailing:order ppo.critic_warm_up=0 ppo.noise_repeat=8 model.hurdle=true "
    "model.normalise_values=true model.critic_norm=true",
    "any_env_sac": f"task=gym {SWING} algo=sac {REPLAY.format('sac')}",
    "images": f"task=gym env.id=toys:Anything env.kwargs.observation=image_last algo=plain_ppo "
    f"{PPO} train.total_steps=768",
    "self_play": f"task=pettingzoo env.id=games:Nim env.self_play=true {PPO} ppo.pool_every=700 "
    "train.total_steps=3072",
}
# The last weights' hash, and one of all the checkpoints' states, validations and curves.
ANSWERS = {
    "cartpole": ("75ce79b2340dc3c2", "5dc13b910ff8e8b3"),
    "pendulum": ("20d839bb8f4ef6f0", "7366ff4afbaf008f"),
    "vacuum": ("38e5f40b105381c3", "3e8d1ce85166966e"),
    "lstm": ("bd521fd74050d830", "b9b7735562618e24"),
    "gru": ("3cd05556be92fd2d", "e70b86b8b6e33faa"),
    "pgpe": ("001430226bed3435", "0f08e6fda5de5f64"),
    "rwr": ("d5279f9742203686", "3f4e9dfb9544254e"),
    "reps": ("8949b83a22962e99", "009b085c772d2214"),
    "eppo": ("fa56843d04266a43", "8e68e8790d549690"),
    "dqn": ("1bb37ab91940aa31", "a933f0dfcb81554e"),
    "sac": ("a109357368aab0c9", "f8c46db3ba382892"),
    "bc": ("d72ecf6f6b9b7d7c", "926774aaa1f4d037"),
    "iql": ("88418a784c70094c", "90bc2a9c0f0a9aa1"),
    "residual": ("2dddfe4f7d00457e", "f73d39e032b00107"),
    "penalised": ("ae2d5763b496ada7", "35d692e2119c9500"),
    "rnd": ("90b6fe3f286c8299", "cdcc49385d4e02c5"),
    "td3": ("5dcd562f218088cd", "dd3b6ba522939ca9"),
    "zoo": ("ba10a84f5bb14e61", "4a15b48d5bc3e34c"),
    "any_env": ("32d0595265e2f4f6", "fc3421bbadfc8259"),
    "any_env_sac": ("fad7e5b29eda022e", "02345f32e6635919"),
    "images": ("00b211d6e7054de3", "ff283c176bcdb711"),
    "self_play": ("db15e56eb6fdb431", "1e530cdda6fd1ad8"),
}


def record_demonstrations():
    taped = TapedEnv(
        open_task(GymConfig(id="toys:RoundedPendulum", max_episode_steps=200)).make_unfiltered(
            "train", 2
        )
    )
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
        assert run.run_spec().portable, run.run_spec().in_torch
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
    threads_module._WAKING_SECONDS = 1  # Even on too few cores, each thread does its share.
    for threads in sys.argv[1:]:
        for name in RUNS:
            right = (found := answer(name, threads)) == ANSWERS.get(name)
            print(f"{name}, threads={threads}:", *found, "right" if right else "WRONG", flush=True)
            wrong += not right
    sys.exit(wrong)
