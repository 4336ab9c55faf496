"""check: probe an env as training would, and say what was found."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from tidyrl import builtin
from tidyrl.config.limits import check_trainable, warn_of_unused
from tidyrl.config.overrides import as_tree
from tidyrl.core.spec import EnvSpec
from tidyrl.envs.capabilities import WithAgents, specs_by_policy
from tidyrl.envs.checks import saying_when
from tidyrl.envs.in_words import actions_in_words, observation_in_words
from tidyrl.envs.probe import RandomPlay, play_at_random
from tidyrl.envs.task import open_task
from tidyrl.envs.traits import EnvTraits
from tidyrl.loading.configs import for_training
from tidyrl.loading.parent import parent_of
from tidyrl.provenance.identity import in_torch, promise_of
from tidyrl.provenance.trust import recorded_source
from tidyrl.runs.run_folder import SPEC
from tidyrl.support.console import readable, show
from tidyrl.support.files import read_json
from tidyrl.training.snapshot import describe_run
from tidyrl.user_code.plugins import load_named

SECONDS, STEPS, EPISODES = 2, 9_000, 100


def check(arguments: Sequence[str]) -> None:
    config, user_keys, _ = for_training(as_tree(arguments))
    if own := builtin.command_of(config.env.kind, "check"):
        load_named(own, "task")(config)
        return
    check_trainable(config)
    parent = parent_of(config.train)
    with (
        tempfile.TemporaryDirectory(prefix="tidyrl-check-") as name,
        recorded_source(parent, config.trust),
    ):
        run_spec, _ = describe_run(config, Path(name), parent)
        facts = read_json(Path(name, SPEC))
        traits = TypeAdapter(EnvTraits).validate_python(facts["habits"])
        task = open_task(config.env, Path(name, "env"), traits=traits)
        agents = task.agents_in_words() if isinstance(task, WithAgents) else []
        with closing(task.make("validation", 1)) as env, saying_when(lambda: "In random play"):
            played = play_at_random(env, SECONDS, STEPS, EPISODES)
    specs = specs_by_policy(task, TypeAdapter(EnvSpec).validate_python(facts["spec"]))
    warn_of_unused(config, user_keys, specs.values())
    owned = [(f"{name}: " if len(specs) > 1 else "", spec) for name, spec in specs.items()]
    bare = specs_by_policy(task, TypeAdapter(EnvSpec).validate_python(facts["bare_spec"])).values()
    no_resume = "It restarts any running episode that it cannot replay."
    sections = {
        "Agents": agents,
        "Observations": [
            f"{owner}{name}: {observation_in_words(array)}"
            for owner, spec in owned
            for name, array in spec.observations.items()
        ],
        "Actions": [
            owner + line
            for (owner, _), spec in zip(owned, bare, strict=True)
            for line in actions_in_words(spec.action)
        ],
        "Random play": list(_figures(played)),
        "Data": list(run_spec.data) or ["none"],
        "Traits": traits.in_words() or ["none that need care"],
        "Resume": [f"not exact. {no_resume}" if traits.not_replayable else "exact"],
        "Proof": [f"{promise_of(run_spec)}.", *([in_torch(run_spec)] if run_spec.in_torch else [])],
    }
    show(sections)


def _figures(played: RandomPlay) -> Iterator[str]:
    rewards, lengths = np.array(played.rewards), played.lengths
    yield f"{len(rewards) / played.seconds:,.0f} steps/s in one row, over {len(rewards):,} steps"
    if lengths:
        mean_return = readable(float(np.mean(played.returns)))
        yield (
            f"{len(lengths)} episodes of {min(lengths):,} to {max(lengths):,} steps (mean "
            f"{np.mean(lengths):,.0f}), with a mean return of {mean_return}"
        )
    else:
        yield "No episode ended. If none ever does, set env.max_episode_steps."
    yield (
        f"rewards from {readable(rewards.min())} to {readable(rewards.max())} (mean "
        f"{readable(rewards.mean(), 3)}, standard deviation {readable(rewards.std(), 3)})"
    )
