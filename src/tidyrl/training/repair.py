"""Making a run's best checkpoint again, if its files were damaged while the run went on."""

import tempfile
from pathlib import Path

from tidyrl.config.checking import phase_envs
from tidyrl.config.schema import Config
from tidyrl.runs.checkpoint import Checkpoint
from tidyrl.runs.history import History
from tidyrl.runs.run_folder import RunFolder
from tidyrl.runs.run_spec import RunSpec
from tidyrl.runs.store import folder_of, is_whole, latest_whole
from tidyrl.support.console import say, warn
from tidyrl.support.files import atomic_folder
from tidyrl.training.assembly import assemble
from tidyrl.training.callbacks import ProgressBar
from tidyrl.training.loop import train_again

BEST_LOST = "its best checkpoint was damaged, and training did not give the same one again"


def repair_best(config: Config, run: RunFolder, run_spec: RunSpec, history: History) -> str | None:
    """Retrain a damaged best checkpoint. If that fails, use the best intact one.

    Returns why the run can then no longer be proved.
    """

    def is_lost() -> bool:
        return not is_whole(folder_of(run.checkpoints, history.best["step"]))

    if is_lost() and not run_spec.unprovable:
        _train_best_again(config, run, run_spec, history)
    if not is_lost():
        return None
    warn(f"The best checkpoint, at step {history.best['step']:,}, is lost. Another stands in.")
    while is_lost():
        del history.best["objective"]
    return BEST_LOST


def _train_best_again(config: Config, run: RunFolder, run_spec: RunSpec, history: History) -> None:
    step = history.best["step"]
    say(f"The best checkpoint is damaged. Training up to its step, {step:,}, again.")
    start, progress = latest_whole(run.checkpoints, before=step), ProgressBar(step)
    with (
        tempfile.TemporaryDirectory(prefix="tidyrl-repair-") as aside,
        assemble(
            config, phase_envs(config), run, run_spec, progress, start, into=Path(aside)
        ) as training,
    ):
        if history.best in train_again(training, history.checkpoints, step):
            best = Checkpoint.open(folder_of(training.checkpoints.folder, step))
            best.copy_chunks_to(run.path)
            with atomic_folder(folder_of(run.checkpoints, step)) as folder:
                best.copy_whole_to(folder)
