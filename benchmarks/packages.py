"""Other people's envs, through check, train, kill and resume, reproduce, evaluate and export."""

import os
import sys
import time

from common import Bench, other_peoples_envs, two_at_a_time

WEIGHED = "env.wrappers=[{name:tidyrl.envs.gym.wrappers:WeighRewards,weights:[1,1]}]"
ENVS = {
    "minigrid": "env.id=minigrid:MiniGrid-Empty-5x5-v0 env.observe=[image,direction]",
    "popgym": "env.id=popgym:popgym-RepeatFirstEasy-v0 model.memory=gru",
    "highway-env": "env.id=highway_env:highway-fast-v0 train.total_steps=1024 ppo.rollout_steps=32",
    "gym-anytrading": "env.id=gym_anytrading:stocks-v0",
    "MinAtar": "env.id=minatar.gym:BaseEnv env.kwargs.game=breakout",
    "mo-gymnasium": f"env.id=mo_gymnasium:deep-sea-treasure-v0 {WEIGHED}",
}
SMALL = (
    "task=gym env.num_envs=4 train.total_steps=16384 ppo.epochs=4 train.validation_episodes=2 "
    "train.validate_every=1e9 train.checkpoint_every=1"
)


def go_through(name: str) -> bool:
    bench, settings = Bench(name), f"{SMALL} {ENVS[name]}".split()
    seconds = bench.run("check", *settings)
    unbroken = bench.train("unbroken", *settings)
    process = bench.start("train", *settings, "out=run")
    while len(list(bench.folder.glob(".tidyrl/*/checkpoints/step-*[0-9]"))) < 2:
        if process.poll() is not None:
            sys.exit(f"{name} ended before it could be killed.")
        time.sleep(0.01)
    process.kill()
    process.wait()
    resumed = bench.train("run", *settings)
    same = resumed["weights_sha256"] == unbroken["weights_sha256"]
    verdict = {0: "identical", 1: "DIFFERENT", 3: "not comparable"}[
        bench.start("reproduce", "run").wait()
    ]
    bench.run("evaluate", "checkpoint=run", "eval.episodes=8", "out=test")
    bench.run("export", "checkpoint=run", "out=export")
    test = bench.read("test/metrics.json")
    print(
        f"{name}: check {seconds:.1f} s; resumed from {resumed['resumed_from']:,} to "
        f"{'the same' if same else 'other'} weights; reproduce: {verdict}; test return "
        f"{test['return_mean']:.3g}, random {test['random']['return_mean']:.3g}; exported. "
        f"{resumed['unprovable'] or ''}",
        flush=True,
    )
    return bool(resumed["unprovable"]) or (same and verdict == "identical")


os.environ["PYTHONPATH"] = str(other_peoples_envs())
sys.exit(not all(two_at_a_time(go_through, sys.argv[1:] or ENVS)))
