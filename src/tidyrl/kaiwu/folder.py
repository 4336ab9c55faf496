"""Building the package. It gets copies of the library's own files, and no second version."""

import io
import json
import re
from dataclasses import asdict, replace
from typing import Any

import torch

from tidyrl.algorithms.common.advantages import reward_unit
from tidyrl.algorithms.ppo.adaptations import Discount
from tidyrl.core.errors import UserError
from tidyrl.envs.vacuum import masked_reward
from tidyrl.envs.vacuum.task import VacuumTask
from tidyrl.exporters.exporter import Exportable
from tidyrl.kaiwu.configuration import configuration
from tidyrl.models.actor_critic import ActorCritic
from tidyrl.support.state import load_state
from tidyrl.user_code import source
from tidyrl.user_code.plugins import load_named

_PACKAGE = "tidyrl.kaiwu.package"
_FEATURES = "tidyrl/envs/vacuum/features.py"
# Training ended with its learning rate at 0, so the platform's job carries on gently.
_JOB = {"learn_lr": 1e-5, "learn_kl": 0.002, "save_every_seconds": 1800}


def build_folder(policy: Exportable) -> dict[str, bytes]:
    """The folder's files, by path."""
    model, env = policy.model, policy.settings["env"]
    if not isinstance(policy.task, VacuumTask):
        raise UserError("export.formats: kaiwu is for the vacuum task. Remove it for this one.")
    if (
        env["filters"]
        or type(model) is not ActorCritic
        or ":" in "".join(model.config.encoder_names)
    ):
        raise UserError("export.formats: kaiwu cannot carry env.filters, or a model of your own.")
    if model.config.normalise_values:
        raise UserError("export.formats: kaiwu's learner cannot carry model.normalise_values.")
    if model.config.critic == "none":  # `learn` needs one.
        actor, model = model, ActorCritic(model.spec, replace(model.config, critic="separate"))
        model.start_from(actor.weights())

    files = _code(env["features"]) | configuration(env, policy.step)
    settings = {
        "run_id": policy.run_id,
        "weights_sha256": policy.weights_sha256,
        "model": asdict(model.config),
        "ppo": _ppo(policy),
        "memory_width": model.joint_memory_size,
        **_reward(policy),
        **_JOB,
    }
    files["agent_ppo/settings.json"] = json.dumps(settings, indent=2).encode()
    weights = io.BytesIO()
    torch.save(dict(model.state_dict()), weights)
    files[f"agent_ppo/ckpt/model.ckpt-{policy.step}.pkl"] = weights.getvalue()
    return files


def _code(features: str) -> dict[str, bytes]:
    """The package's source.

    The package's own modules become agent_ppo, and the library's agent_ppo.tidy.
    """
    code = source.collect([f"{_PACKAGE}.agent", f"{_PACKAGE}.workflow.train_workflow"]).files
    (code[_FEATURES],) = source.read_module(features).values()
    del code["tidyrl/kaiwu/__init__.py"]
    code["tidyrl/__init__.py"] = b'"""The parts of tidyrl that the agent runs."""\n'
    for old, new in ((_PACKAGE, "agent_ppo"), ("tidyrl", "agent_ppo.tidy")):
        folder, moved = (name.replace(".", "/") + "/" for name in (old, new))
        imports, now = rf"(?m)^( *from ){re.escape(old)}\.".encode(), rf"\1{new}.".encode()
        code = {
            re.sub(f"^{folder}", moved, path): re.sub(imports, now, text)
            for path, text in code.items()
        }
    return code


def _ppo(policy: Exportable) -> dict[str, Any]:
    """PPO's settings, with the discount that the run chose if none was set."""
    settings = policy.settings.get("ppo", {})
    if settings and settings["gamma"] is None:
        (discount := Discount(None)).load_state_dict(load_state(policy.folder)["discount"])
        return settings | {"gamma": discount.gamma}
    return settings


def _reward(policy: Exportable) -> dict[str, Any]:
    """The terms that the platform's observations show, as the checkpoint's critic knew them."""
    env = policy.settings["env"]
    shaping = getattr(load_named(env["features"], "env.features"), "SHAPING", {})
    weights = shaping | load_named(env["reward"], "env.reward").WEIGHTS | env["reward_weights"]
    own = {name: float(weights.get(name, 0)) for name in shaping | masked_reward.WEIGHTS}
    scaler = load_state(policy.folder).get("reward_scale")
    return {
        "reward_weights": own if any(own.values()) else masked_reward.WEIGHTS,
        "reward_unit": reward_unit(scaler["moments"]) if scaler else 1.0,
    }
