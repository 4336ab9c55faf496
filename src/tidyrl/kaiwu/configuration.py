"""The TOML files by which the platform finds a package's code and weights, and trains it."""

from collections.abc import Mapping
from typing import Any

from tidyrl.envs.vacuum.config import LIMITS

APP, ALGOS, TRAINING = (
    f"conf/{name}.toml"
    for name in ("app_conf_robot_vacuum", "algo_conf_robot_vacuum", "configure_app")
)

_APP = """\
[robot_vacuum]
rl_helper = "kaiwudrl.server.aisrv.kaiwu_rl_helper_standard.KaiWuRLStandardHelper"

[robot_vacuum.policies.train_one]
policy_builder = "kaiwudrl.server.aisrv.async_policy.AsyncBuilder"
algo = "ppo"
"""

_ALGOS = """\
[ppo]
actor_agent = "agent_ppo.agent.Agent"
learner_agent = "agent_ppo.agent.Agent"
aisrv_agent = "agent_ppo.agent.Agent"
train_workflow = "agent_ppo.workflow.train_workflow.workflow"
# These two are the platform's own.
eval_workflow = "tools.eval.workflow.eval_workflow.workflow"
exam_workflow = "tools.eval.workflow.exam_workflow.workflow"
"""

_TRAINING = """\
[app]
# The job starts from the exported weights.
preload_model = true
preload_model_dir = "agent_ppo/ckpt"
preload_model_id = {step}

# The learner starts once its buffer is full, and draws its batches from that at random.
replay_buffer_capacity = 10000
preload_ratio = 1.0
train_batch_size = 2048
reverb_remover = "reverb.selectors.Fifo"
reverb_sampler = "reverb.selectors.Uniform"
reverb_rate_limiter = "MinSize"
reverb_samples_per_insert = 5
reverb_error_buffer = 5

# How its weights reach those who play.
dump_model_freq = 100
model_file_sync_per_minutes = 1
modelpool_max_save_model_count = 1
"""

_GAMES = """\
[env_conf]
map = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
map_random = true
"""


def configuration(env: Mapping[str, Any], step: int) -> dict[str, bytes]:
    """The platform's settings for this env.

    The platform takes no range of settings, so it gets a range's high end.
    """
    values = {name: env[name] if isinstance(env[name], int) else env[name][-1] for name in LIMITS}
    games = _GAMES + "".join(f"{name} = {value}\n" for name, value in values.items())
    texts = {APP: _APP, ALGOS: _ALGOS, TRAINING: _TRAINING.format(step=step)}
    texts["agent_ppo/conf/train_env_conf.toml"] = games
    return {path: text.encode() for path, text in texts.items()}
