"""The default agent's package, before and after a stand-in for the platform's training job.

An argument names a train folder, to use in place of training one.
"""

import re
import subprocess
import sys
from pathlib import Path

import torch
from common import Bench
from races import peers_python

import tidyrl
from tidyrl.envs.vacuum.config import VacuumConfig
from tidyrl.envs.vacuum.env import VacuumEnv
from tidyrl.envs.vacuum.generator import generate_split
from tidyrl.evaluation.episodes import ROWS, play
from tidyrl.kaiwu.exporter import check_folder

# The buffer fills in ten episodes. A real job of half an hour took 3,528 steps.
EPISODES, UPDATES = 16, 500

bench = Bench("kaiwu")
run = Path(sys.argv[1]).resolve() if sys.argv[1:] else bench.folder / "run"
if not sys.argv[1:]:
    bench.train("run")
bench.run("export", f"checkpoint={run}", "export.formats=[kaiwu]", "out=export")
print(re.search("The Kaiwu agent takes.*", (bench.folder / "log.txt").read_text())[0])
package = bench.folder / "export/kaiwu"
model, maps = tidyrl.load(run).model, generate_split("test", 64, 0.25)
platform = str(peers_python("kaiwu_platform"))
check_folder(package, model, VacuumEnv(VacuumConfig(), maps, 1, "test"), platform)
print("With the platform's torch and numpy, it gives the features, masks and logits of training.")

job = [sys.executable, "-m", "tidyrl.kaiwu.job", package, str(EPISODES), str(UPDATES)]
subprocess.run(job, check=True)

(trained,) = bench.read("export/kaiwu/ckpt/kaiwu.json")["model_file_path"]
before = play(VacuumEnv(VacuumConfig(), maps, ROWS, "test"), model, 500)["score"]
model.load_weights({name: tensor.numpy() for name, tensor in torch.load(package / trained).items()})
after = play(VacuumEnv(VacuumConfig(), maps, ROWS, "test"), model, 500)["score"]
margin = 1.96 * (after - before).std(ddof=1) / len(after) ** 0.5
print(f"{before.mean():.1f} before, and {after.mean():.1f} with {trained}.")
print(f"The change is {(after - before).mean():.1f}, give or take {margin:.1f} (95%).")
