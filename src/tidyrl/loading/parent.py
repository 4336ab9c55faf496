"""The checkpoint that a run starts from."""

from tidyrl.config.run_config import TrainConfig
from tidyrl.config.schema import Config
from tidyrl.core.errors import UserError
from tidyrl.provenance.unfinished import unfinished_runs
from tidyrl.runs.checkpoint import Checkpoint
from tidyrl.tracking.refs import find_checkpoint


def parent_of(config: TrainConfig) -> Checkpoint | None:
    if config.resume and config.init_from:
        raise UserError("train.resume and train.init_from are both set. Choose one.")
    if config.resume:
        return find_checkpoint(config.resume, "train.resume", "final").checkpoint
    if config.init_from:
        return find_checkpoint(config.init_from, "train.init_from").checkpoint.for_acting()
    return None


def with_buffer(checkpoint: Checkpoint, key: str) -> Checkpoint:
    """Refuse a checkpoint that is apart from the replay buffer that training on from it needs."""
    if not checkpoint.has_chunks:
        raise UserError(
            f"{key}: {checkpoint.folder} is apart from its replay buffer. Give the train folder. "
            "MLflow has the buffer only with train.upload_buffer=true; train.init_from needs none."
        )
    return checkpoint


def parent_to_train_from(config: Config) -> Checkpoint | None:
    """The parent, checked to hold all that training on from it needs."""
    if not (parent := parent_of(config.train)):
        return None
    for run, run_spec in unfinished_runs(config.out):
        # This very run has already taken its parent's place in `out`, and was then stopped.
        own = {entry["weights_sha256"] for entry in run_spec.checkpoints}
        if parent.weights_sha256 in own and run_spec.settings == config.recorded():
            return Checkpoint.open(run.path / "parent")
    if config.train.resume and config.train.total_steps <= parent.step:
        raise UserError(
            f"train.total_steps={config.train.total_steps}: the run that train.resume extends is "
            f"already at step {parent.step}. Ask for more."
        )
    if config.train.resume:
        with_buffer(parent, "train.resume").check_chunks()
    return parent
