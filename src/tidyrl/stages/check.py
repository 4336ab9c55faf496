"""check: probe an env as training would, and say what was found."""

import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice
from math import prod
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from tidyrl import builtin
from tidyrl.checkpoints.run_folder import SPEC
from tidyrl.config.limits import check_trainable
from tidyrl.config.parent import parent_of
from tidyrl.config.schema import Config
from tidyrl.config.unused import warn_of_unused
from tidyrl.core.spec import ActionSpec, ArraySpec, EnvSpec
from tidyrl.envs.checks import saying_when
from tidyrl.envs.filters.actions import HUGE
from tidyrl.envs.habits import Habits
from tidyrl.envs.probe import RandomPlay, play_at_random
from tidyrl.envs.task import open_task
from tidyrl.provenance.identity import in_torch, promise_of
from tidyrl.provenance.trust import recorded_source
from tidyrl.stages.snapshot import describe_run
from tidyrl.support.console import readable, say
from tidyrl.support.files import read_json
from tidyrl.support.plugins import load_named

SECONDS, STEPS, EPISODES = 2, 9_000, 100
SHOWN_RANGES = 8


def check(config: Config, user_keys: Collection[str] = ()) -> None:
    if own := builtin.command_of(config.env.kind, "check"):
        load_named(own, "task")(config)
        return
    check_trainable(config)
    parent = parent_of(config.train)
    with (
        tempfile.TemporaryDirectory(prefix="tidyrl-check-") as name,
        recorded_source(parent, config.trust),
    ):
        record, _ = describe_run(config, Path(name), parent)
        facts = read_json(Path(name, SPEC))
        habits = TypeAdapter(Habits).validate_python(facts["habits"])
        task = open_task(config.env, Path(name, "env"), habits=habits)
        agents = task.agents_in_words()
        with closing(task.make("validation", 1)) as env, saying_when(lambda: "In random play"):
            played = play_at_random(env, SECONDS, STEPS, EPISODES)
    specs = task.by_policy(TypeAdapter(EnvSpec).validate_python(facts["spec"]))
    warn_of_unused(config, user_keys, specs.values())
    owned = [(f"{name}: " * (len(specs) > 1), spec) for name, spec in specs.items()]
    bare = task.by_policy(TypeAdapter(EnvSpec).validate_python(facts["bare_spec"])).values()
    no_resume = "It restarts any running episode that it cannot replay."
    sections = {
        "Agents": agents,
        "Observations": [
            f"{owner}{name}: {observation_in_words(each)}"
            for owner, spec in owned
            for name, each in spec.observations.items()
        ],
        "Actions": [
            owner + line
            for (owner, _), spec in zip(owned, bare, strict=True)
            for line in actions_in_words(spec.action)
        ],
        "Random play": list(_figures(played)),
        "Data": list(record.data) or ["none"],
        "Habits": habits.in_words() or ["none that need care"],
        "Resume": [f"not exact. {no_resume}" if habits.not_replayable else "exact"],
        "Proof": [f"{promise_of(record)}.", *([in_torch(record)] if record.in_torch else [])],
    }
    show(sections)


def show(sections: Mapping[str, Sequence[str]]) -> None:
    for title, lines in filter(all, sections.items()):
        say("\n".join(f"{title * (n == 0):<14}{line}" for n, line in enumerate(lines)))


def observation_in_words(array: ArraySpec) -> str:
    shape = "x".join(map(str, array.shape)) or "1"
    if array.kind == "categorical":
        return f"{shape} of categories, one-hot as {sum(array.classes)} numbers"
    if array.kind == "image":
        channels = "last" if array.channels_last else "first"
        return f"an image of {shape}, channels {channels}, divided by {array.brightest:g}"
    if array.precise:
        return f"{shape} numbers, standardised with no epsilon, as {array.dtype}"
    return f"{shape} numbers{', a row for each action' * (array.kind == 'per_action')}"


def actions_in_words(spec: ActionSpec) -> Iterator[str]:
    if spec.branches:
        yield f"a choice among {', and among '.join(map(str, spec.branches))}"
    bounds = zip(spec.low, spec.high, strict=True)
    for part in (part for part in spec.parts if part.continuous):
        ranges = [f"{_end(low)} to {_end(high)}" for low, high in islice(bounds, prod(part.shape))]
        kind = "continuous" if part.dtype.startswith("float") else "whole numbers"
        listed = ranges[:1] if len(set(ranges)) == 1 else ranges[:SHOWN_RANGES]
        more = ", …" if len(ranges) > len(listed) > 1 else ""
        name = f"{part.name}: " if part.name else ""
        yield f"{name}{len(ranges)} {kind}, from {', '.join(listed)}{more}"


def _end(bound: float) -> str:
    return readable(bound if abs(bound) < HUGE else bound * np.inf)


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
