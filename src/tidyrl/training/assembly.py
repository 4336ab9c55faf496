"""Putting a Training together from a run's folder. Training and retraining share this."""

from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from threadpoolctl import threadpool_limits

from tidyrl import builtin
from tidyrl.algorithms.algorithm import Algorithm, Setup, algorithm_class, seeded_model
from tidyrl.algorithms.common.collector import Collector
from tidyrl.algorithms.common.ranges import Ranges
from tidyrl.compiler.eager import first_weights
from tidyrl.compiler.function import Compiler
from tidyrl.config.run_config import RunConfig, TrainConfig
from tidyrl.core.group import Group
from tidyrl.core.results import sign_of
from tidyrl.core.seeding import stream
from tidyrl.core.spec import EnvSpec
from tidyrl.envs.capabilities import logs_of
from tidyrl.envs.config import EnvConfig
from tidyrl.envs.runner import play_steps
from tidyrl.envs.task import Task, open_task
from tidyrl.models.actor import Actor
from tidyrl.models.determinism import seeded_torch, torch_settings
from tidyrl.runs.checkpoint import Checkpoint, traits_in
from tidyrl.runs.run_folder import SPEC, RunFolder
from tidyrl.runs.run_spec import RunSpec
from tidyrl.runs.store import CheckpointStore
from tidyrl.support.cores import cores_at_hand, thread_setting
from tidyrl.support.files import read_json
from tidyrl.support.state import load_weights
from tidyrl.support.stateful import StateWatch
from tidyrl.training.callbacks import Callback, EarlyStopping, load_callbacks
from tidyrl.training.late_replay import LateReplay
from tidyrl.training.loop import Training
from tidyrl.training.validation import (
    LogsValidator,
    Reopened,
    Validator,
    beside_training,
    in_place_of_training,
    validation_rows,
)


@contextmanager
def assemble(
    config: RunConfig,
    phases: Sequence[EnvConfig],
    run: RunFolder,
    run_spec: RunSpec,
    progress: Callback,
    start: Checkpoint | None = None,
    factory: Callable[..., Any] | None = None,
    signals: Sized = (),
    into: Path | None = None,
    group: Group | None = None,
) -> Iterator[Training]:
    """The training of `run`, at the checkpoint `start` or else at its beginning.

    Its checkpoints go into the run's folder, or else `into` another. Without a `group`, this
    process does the sums of all the ranks that the record has.
    """
    group = group or Group(run_spec.fingerprint.get("ranks", 1))
    settings, algorithm = config.train, algorithm_class(config.algorithm_name)
    envs = [config.env, *phases]
    if algorithm.whole_episodes:
        envs = [env_config.with_whole_episodes() for env_config in envs]
    with ExitStack() as stack:
        # In a portable run only the env uses torch and BLAS, and it must not feel the count.
        threads = run_spec.fingerprint.get("threads", 1)
        stack.enter_context(thread_setting(settings.threads))
        stack.enter_context(threadpool_limits(threads))
        stack.enter_context(torch_settings(config.device, threads))
        traits = traits_in(facts := read_json(run.path / SPEC))
        task = open_task(envs[0], run.path / "env", factory, traits=traits)
        # torch's further threads keep their cores busy while they wait. A callback or a factory
        # may share variables with the env, which it could not do with a worker's.
        cores = 1 if settings.callbacks or factory else cores_at_hand() - threads + 1
        chosen = task.sharing(settings.total_steps // group.size, cores)
        envs = [replace(env_config, **chosen) for env_config in envs]
        task = replace(task, config=envs[0]) if chosen else task
        imitate = None if start else _cloning(config, task)
        make = partial(task.make, "train", config.env.num_envs, config.seed, envs[1:], group)
        env = Reopened(make) if task.is_alone else make()
        envs_alive = stack.enter_context(ExitStack())
        envs_alive.callback(env.close)

        with seeded_torch(stream(config.seed, "assembly")):
            is_torch = run_spec.fingerprint.get("arithmetic") == "torch"
            compiler = Compiler("torch" if is_torch else "compiled", config.device)
            model = build_first_model(config, env.spec, compiler).to(config.device)
            if settings.init_from:
                model.start_from(load_weights(run.path / "parent"))
            starts = [phase.step for phase in settings.phases]
            collector = Collector(env, starts, replays=traits.may_replay)
            if task.needs_probing:  # tidyrl's own envs make their own observations.
                collector.ranges = Ranges(env.spec)
            setup = Setup(
                model,
                collector,
                config.seed,
                settings.total_steps,
                task.score,
                warm_start=settings.is_warm_start,
                group=group,
                filters=config.env.filters,
                bare_spec=TypeAdapter(EnvSpec).validate_python(facts["bare_spec"]),
                requirements=settings.requirements,
                compiler=compiler,
                logs=logs_of(task),
            )
            if imitate:
                imitate(setup)
            if settings.clone:
                model.has_new_critic = True  # type: ignore[assignment]
            learner = build_algorithm(config, setup)
            makers = load_callbacks(() if group.rank else settings.callbacks)
            own = {name: make() for name, make in makers.items()}
        callbacks = {"early stopping": _early_stopping(settings), **own, "progress bar": progress}
        for callback in callbacks.values():
            stack.callback(callback.close)

        rows = validation_rows(task, settings.validation_episodes)
        make = partial(task.make, "validation", rows, group=group)
        validation_env = None
        if task.is_alone:
            borrow: Any = partial(in_place_of_training, collector, make)
        elif task.needs_probing and (config.env.num_envs == 1 or traits.keeps_state):
            borrow = partial(beside_training, collector, make)
        else:
            borrow = partial(
                nullcontext, validation_env := envs_alive.enter_context(closing(make()))
            )
        validator = (
            LogsValidator(learner.validate_on_logs)
            if setup.logs
            else Validator(borrow, settings.validation_episodes, signals)
        )
        checkpoints = _checkpoint_store(run, run_spec, settings, into or run.path)
        traces = {"training": collector.trace, "validation": validator.trace}
        training = Training(
            settings,
            config.seed,
            learner,
            validator,
            task.score,
            checkpoints,
            callbacks,
            traces,
            group,
            config.device,
        )
        if lagrangian := setup.lagrangian:
            apart = task.makes_splits_apart()
            validator.listeners.append(partial(lagrangian.note_validation, is_other_data=apart))
            if apart:
                training.is_met_in_training = lagrangian.is_met
        training.watches = [
            learner.watch(),
            *(StateWatch(callback, "train.callbacks") for callback in own.values()),
        ]
        if first := facts.get("episodes", {}).get("train"):
            training.late_replay = LateReplay(
                task, config, envs[1:], collector, first, envs_alive.close
            )
        # One step loads the compiled code, which would otherwise count as time spent learning.
        if validation_env:
            next(play_steps(validation_env, learner.policy, 1))
        if start:
            training.restore(start)
            training.history = checkpoints.continue_from(start)
        elif settings.resume and group.rank == 0:
            training.restore(Checkpoint.open(run.path / "parent"))
            training.history.first_step = learner.steps
        yield training


def _cloning(config: RunConfig, task: Task) -> Callable[[Setup], None] | None:
    """Play the rule of train.clone, before any other env is open. Returns what fits the model."""
    if not config.train.clone or config.train.resume:
        return None
    cloning = import_module(builtin.CLONING)
    with seeded_torch(stream(config.seed, "demonstrations")):
        data = cloning.demonstrate(config.train.clone, task, config.seed, config.train.total_steps)
    return partial(cloning.imitate, data)


def build_model(config: RunConfig, spec: EnvSpec) -> Actor:
    return seeded_model(config.algorithm_name, config.algorithm, spec, config.model, config.seed)


def build_first_model(config: RunConfig, spec: EnvSpec, compiler: Compiler) -> Actor:
    """Build the model with weights to train from, which are the same on every CPU."""
    with first_weights(compiler, stream(config.seed, "first weights")):
        return build_model(config, spec)


def build_algorithm(config: RunConfig, setup: Setup) -> Algorithm:
    """Build the algorithm. Any networks of its own get portable weights too."""
    with (
        seeded_torch(setup.rng("algorithm")),
        first_weights(setup.compiler, setup.rng("further weights")),
    ):
        return algorithm_class(config.algorithm_name)(config.algorithm, setup)


def _early_stopping(settings: TrainConfig) -> Callback:
    sign = sign_of(settings.best_by or "")
    return EarlyStopping(settings.stop_at and sign * settings.stop_at, settings.patience)


def _checkpoint_store(
    run: RunFolder, run_spec: RunSpec, settings: TrainConfig, into: Path
) -> CheckpointStore:
    about = {
        "run_id": run_spec.run_id,
        "config": run_spec.config,
        "places": run_spec.places,
        "training_only": run_spec.training_only,
        "own_model": run_spec.own_model,
        # Apart from its run, a checkpoint could not tell a folder's logs from its data.
        "data": {
            name: data_set.sha256 for name, data_set in run_spec.data.items() if not data_set.logs
        },
        "found_data": [name for name, data_set in run_spec.data.items() if data_set.found_in_env],
        "env": read_json(run.path / SPEC),
    }
    bound = {name: (run.path / "source" / name).read_bytes() for name in run_spec.bound_source}
    return CheckpointStore(into, settings.keep_last, settings.keep_mb, about, bound)
