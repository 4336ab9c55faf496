"""Recording what a run starts from, before its first step."""

import shutil
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from tidyrl.config.resolved import named_modules, stage_source
from tidyrl.config.schema import TRAINING_KEYS, Config
from tidyrl.core import source
from tidyrl.core.errors import UserError
from tidyrl.core.files import hash_folder, read_json, sha256, write_files
from tidyrl.core.spec import EnvSpec
from tidyrl.envs.vacuum.config import VacuumConfig
from tidyrl.learning.arithmetic import takes_fast_path
from tidyrl.runs import provenance
from tidyrl.runs.checkpoints import Checkpoint
from tidyrl.runs.run_folder import INPUTS, RunFolder, RunRecord
from tidyrl.stages.build_env import SPEC, build_env

NOT_DETERMINISTIC = "the env does not play the same episode twice from the same seed and actions"
IN_MEMORY = "its env was a Python object that no module defines"


def write_draft(
    config: Config, draft: RunFolder, parent: Checkpoint | None, factory: Callable[..., Any] | None
) -> None:
    code = stage_source("train", config)
    write_files(draft.path / "source", code.files)
    if config.env_dir:
        if not Path(config.env_dir, SPEC).exists():
            raise UserError(
                f"env_dir={config.env_dir} has no {SPEC}. Run build-env, or leave it out."
            )
        shutil.copytree(config.env_dir, draft.path / "env")
    else:
        build_env(config, draft.path / "env", factory)
    env = read_json(draft.path / "env" / SPEC)

    own = source.collect(named_modules(config), follow_library=False)
    bound = set(own.files)
    if isinstance(config.env, VacuumConfig):
        bound |= source.read_module(config.env.features).keys() & code.files.keys()
    libraries = provenance.versions(provenance.NUMERIC | own.packages | set(env["packages"]))
    record = RunRecord(
        config=config.plain(*TRAINING_KEYS),
        fingerprint=provenance.fingerprint(config.device, config.train.threads, libraries),
        inputs={},
        bound_source=sorted(bound),
        git=provenance.git_state(),
        unprovable=None if env["deterministic"] else NOT_DETERMINISTIC,
        token=uuid.uuid4().hex,
    )
    record.fingerprint["arithmetic"] = _arithmetic(config, env["spec"])
    if parent:
        shutil.copytree(parent.folder, draft.path / "parent")
        record.parent = {
            "relation": "resume" if config.train.resume else "init_from",
            "run_id": parent.run_id,
            "step": parent.step,
            "weights_sha256": parent.weights_sha256,
        }
    record.inputs = {name: hash_folder(draft.path / name) for name in INPUTS}
    # The preview is for people, and may be drawn differently from one call to the next.
    record.inputs["env"].pop("preview.png", None)
    if factory:
        # Nothing can tell whether the object has changed, so no later run may continue this one.
        record.unprovable = IN_MEMORY
        record.fingerprint["factory"] = sha256(record.token.encode())
    draft.write_record(record)


def _arithmetic(config: Config, spec: dict[str, Any]) -> str:
    checked = TypeAdapter(EnvSpec).validate_python(spec)
    fast = takes_fast_path(config.ppo, config.model, checked, config.device)
    return "numba" if fast and not config.search.method else "torch"
