"""Whether two commits train the same weights: python benchmarks/same_weights.py BASE [OTHER].

Without OTHER, BASE is compared with the working tree. It exits 1 if any checkpoint differs.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from common import ROOT, extract, two_at_a_time

SMALL = (
    "env.num_envs=4 ppo.rollout_steps=32 ppo.epochs=2 ppo.minibatch_size=64 "
    "train.total_steps=1024 train.validate_every=256 train.validation_episodes=4"
)
ANYTHING = f"task=gym env.id=toys:Anything {SMALL}"
SEARCH = "task=cartpole env.num_envs=8 train.total_steps=2000 train.validation_episodes=4"
MATRIX = {
    "fast path": f"task=cartpole {SMALL}",
    "fast path, two threads": f"task=cartpole {SMALL} train.threads=2",
    "torch path": f"task=cartpole {SMALL} ppo.fast_path=false",
    "continuous": f"task=pendulum {SMALL}",
    "lstm": f"task=cartpole_novel {SMALL}",
    "gru, shared critic": f"task=cartpole {SMALL} model.memory=gru model.critic=shared",
    "masks": f"{ANYTHING} env.kwargs.action=multi_discrete",
    "images": f"{ANYTHING} env.kwargs={{observation:nested,action:mixed}}",
    **{method: f"{SEARCH} algo={method}" for method in ("pgpe", "rwr", "reps", "eppo")},
    "vacuum": f"task=vacuum {SMALL} env.max_step=60 env.train_map_count=4 env.held_out_map_count=2",
}
# One process trains the whole matrix, so that it imports and compiles once.
TRAIN_ALL = """
import json, sys, tidyrl
for index, arguments in enumerate(json.loads(sys.argv[1])):
    tidyrl.train(overrides=[*arguments.split(), f"out={index}"])
"""


def checkpoints_at(commit: str | None) -> list[list[tuple[int, str]]]:
    """For each row of the matrix, the step and the hash of every checkpoint."""
    with tempfile.TemporaryDirectory(prefix="tidyrl-same-weights-") as name:
        code = extract(commit, Path(name, "code")) if commit else ROOT / "src"
        (folder := Path(name, "runs")).mkdir()
        places = os.pathsep.join(map(str, (code, ROOT / "tests")))
        environment = os.environ | {"PYTHONPATH": places, "MLFLOW_TRACKING_URI": ""}
        command = [sys.executable, "-c", TRAIN_ALL, json.dumps(list(MATRIX.values()))]
        subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True)
        records = [folder / str(index) / "record.json" for index in range(len(MATRIX))]
        return [
            [(entry["step"], entry["weights_sha256"]) for entry in record["checkpoints"]]
            for record in map(json.loads, map(Path.read_bytes, records))
        ]


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    before, after = two_at_a_time(checkpoints_at, [*sys.argv[1:], None][:2])
    for name, old, new in zip(MATRIX, before, after, strict=True):
        first = min((step for step, _ in set(old) ^ set(new)), default=None)
        verdict = f"DIFFERENT from step {first}" if first else f"same, {len(old)} checkpoints"
        print(f"{name:<24}{verdict}")
    sys.exit(before != after)
