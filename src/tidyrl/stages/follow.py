"""train, on every rank but the first. It records nothing, and needs none of rank 0's files."""

import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from tidyrl.checkpoints.run_folder import RunFolder
from tidyrl.config.compose import for_training
from tidyrl.config.parent import parent_of
from tidyrl.config.run import phase_envs
from tidyrl.models.determinism import torch_settings
from tidyrl.provenance.trust import recorded_source
from tidyrl.stages.ranks import check_alike, late_doubt, receive_parent
from tidyrl.stages.snapshot import write_snapshot
from tidyrl.support.console import silenced
from tidyrl.support.nested import merge
from tidyrl.support.signals import deferred_signals
from tidyrl.training.assembly import assemble
from tidyrl.training.callbacks import Callback
from tidyrl.training.distributed import TorchGroup
from tidyrl.training.following import follow


def train_as_follower(typed: Mapping[str, Any], group: TorchGroup) -> None:
    with ExitStack() as stack:
        stack.enter_context(silenced())
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tidyrl-rank-")))
        if named := receive_parent(group, folder / "parent"):  # which rank 0 has found trustworthy
            own = {"trust": True, "train": dict.fromkeys(named, str(folder / "parent"))}
            typed = merge(typed, own)
        config = replace(for_training(typed).config, env_dir=None)
        parent, run = parent_of(config.train), RunFolder(folder / "run")
        config = replace(config, train=replace(config.train, **named))
        group.prepare(config)
        stack.enter_context(torch_settings(config.device, config.train.torch_threads))
        stack.enter_context(recorded_source(parent, config.trust))
        write_snapshot(config, run, parent, None, group.size)
        check_alike(group, record := run.record(), config.device)

        signals = group.pooled(stack.enter_context(deferred_signals()))
        source, phases = run.source(record), phase_envs(config)
        with assemble(
            config, phases, run, record, Callback(), signals=signals, group=group
        ) as each:
            follow(each)
        late_doubt(group, record, source)
