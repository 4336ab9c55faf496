"""The checkpoint that a run starts from."""

from tidyrl.checkpoints.checkpoint import Checkpoint
from tidyrl.core.errors import UserError
from tidyrl.tracking.refs import find_checkpoint
from tidyrl.training.config import TrainConfig


def parent_of(config: TrainConfig) -> Checkpoint | None:
    if config.resume and config.init_from:
        raise UserError("train.resume and train.init_from are both set. Choose one.")
    if config.resume:
        return find_checkpoint(config.resume, "train.resume", "final").checkpoint
    if config.init_from:
        return find_checkpoint(config.init_from, "train.init_from").checkpoint.for_acting()
    return None


def with_buffer(checkpoint: Checkpoint, key: str) -> Checkpoint:
    """For training on from it."""
    if not checkpoint.has_pieces:
        raise UserError(
            f"{key}: {checkpoint.folder} is apart from its replay buffer. Give the train folder. "
            "MLflow has the buffer only with train.upload_buffer=true; train.init_from needs none."
        )
    return checkpoint
