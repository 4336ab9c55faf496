"""What Stable-Baselines3 and its RL Zoo call our keys."""

from collections.abc import Iterable

# For each of their names, the last part of the keys of ours that do its job.
_OURS = {
    "activation_fn": ("activation",),
    "batch_size": ("minibatch_size",),
    "clip_range": ("clip",),
    "ent_coef": ("entropy_coef", "temperature"),
    "env_kwargs": ("kwargs",),
    "env_wrapper": ("wrappers",),
    "eval_freq": ("validate_every",),
    "exploration_final_eps": ("epsilon_end",),
    "exploration_fraction": ("exploration_share",),
    "exploration_initial_eps": ("epsilon_start",),
    "frame_stack": ("filters",),
    "gradient_steps": ("updates_per_step",),
    "learning_rate": ("lr",),
    "log_std_init": ("log_std",),
    "lstm_hidden_size": ("memory_size",),
    "n_critics": ("critics",),
    "n_envs": ("num_envs",),
    "n_epochs": ("epochs",),
    "n_eval_episodes": ("validation_episodes",),
    "n_steps": ("rollout_steps",),
    "n_timesteps": ("total_steps",),
    "net_arch": ("hidden",),
    "normalize": ("normalise",),
    "normalize_advantage": ("normalise_advantages",),
    "target_update_interval": ("target_every",),
    "total_timesteps": ("total_steps",),
    "train_freq": ("rollout_steps",),
    "vf_coef": ("value_coef",),
}


def our_key_for(key: str, known: Iterable[str]) -> str | None:
    """Of the `known` keys, the one that does the job of this name, under whatever section."""
    ours = [name for part in key.split(".") for name in _OURS.get(part, ())]
    return next((each for each in known if each.rpartition(".")[2] in ours), None)
