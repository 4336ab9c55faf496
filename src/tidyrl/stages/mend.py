"""Making a run's best checkpoint again, if its files were damaged while the run went on."""

import tempfile
from pathlib import Path

from tidyrl.checkpoints.checkpoint import Checkpoint
from tidyrl.checkpoints.history import History
from tidyrl.checkpoints.run_folder import Provenance, RunFolder
from tidyrl.checkpoints.store import folder_of, is_whole, latest_whole
from tidyrl.config.run import phase_envs
from tidyrl.config.schema import Config
from tidyrl.stages.retrain import train_again
from tidyrl.support.console import say, warn
from tidyrl.support.files import atomic_folder
from tidyrl.training.assembly import assemble
from tidyrl.training.progress import ProgressBar

BEST_LOST = "its best checkpoint was damaged, and training did not give the same one again"


def mend_best(config: Config, run: RunFolder, record: Provenance, history: History) -> None:
    """Failing that, the best of those that are whole takes its place."""

    def is_lost() -> bool:
        return not is_whole(folder_of(run.checkpoints, history.best["step"]))

    if is_lost() and not record.unprovable:
        _train_best_again(config, run, record, history)
    if is_lost():
        warn(f"The best checkpoint, at step {history.best['step']:,}, is lost. Another stands in.")
        record.unprovable = record.unprovable or BEST_LOST
    while is_lost():
        del history.best["objective"]


def _train_best_again(config: Config, run: RunFolder, record: Provenance, history: History) -> None:
    step = history.best["step"]
    say(f"The best checkpoint is damaged. Training up to its step, {step:,}, again.")
    start, progress = latest_whole(run.checkpoints, before=step), ProgressBar(step)
    with (
        tempfile.TemporaryDirectory(prefix="tidyrl-mend-") as aside,
        assemble(
            config, phase_envs(config), run, record, progress, start, into=Path(aside)
        ) as training,
    ):
        if history.best in train_again(training, history.checkpoints, step):
            best = Checkpoint.open(folder_of(training.checkpoints.folder, step))
            best.copy_pieces_to(run.path)
            with atomic_folder(folder_of(run.checkpoints, step)) as folder:
                best.copy_whole_to(folder)
