"""tidyrl from Python."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tidyrl.config.limits import check_standalone
from tidyrl.config.overrides import as_tree
from tidyrl.core.errors import UserError
from tidyrl.loading.configs import for_checkpoint, for_training
from tidyrl.loading.current_env import policy_references
from tidyrl.loading.policy import TrainedPolicy
from tidyrl.loading.trained import IN_MEMORY_ID
from tidyrl.provenance.allowlist import check_allowlist, trained_here
from tidyrl.runs.disk_errors import explained_disk_errors
from tidyrl.runs.run_folder import RECORD, RunFolder
from tidyrl.support.nested import merge, unflatten
from tidyrl.support.startup import import_from_working_folder, library_settings
from tidyrl.tracking.refs import find_checkpoint
from tidyrl.tracking.run_tags import under_active_run
from tidyrl.training.callbacks import Callback
from tidyrl.user_code import source
from tidyrl.user_code.watch import watch_own_code

if TYPE_CHECKING:  # Each is imported when it is called, so that `load` needs none of them.
    from tidyrl.commands.compare import Comparison
    from tidyrl.commands.export import Export
    from tidyrl.commands.promote import Promotion
    from tidyrl.evaluation.report import Evaluation
    from tidyrl.reproduction.run import Reproduction


@dataclass(frozen=True)
class Result:
    policy: TrainedPolicy  # of the best checkpoint
    run_id: str
    out: Path
    summary: dict[str, Any]
    # What made its env, if no module defines that.
    _factory: Callable[..., Any] | None = field(default=None, repr=False)


# A train or checkpoint folder, an MLflow run id, a registered model, or what `train` returned.
Ref: TypeAlias = str | os.PathLike[str] | Result
# A mapping such as {"seed": 3}, or a list such as ["seed=3"].
Overrides: TypeAlias = Mapping[str, Any] | Sequence[str]


@library_settings()
def train(env_factory: Callable[..., Any] | str | None = None, overrides: Overrides = ()) -> Result:
    """Train as `tidyrl train` does.

    `env_factory` makes one Gymnasium env, or is its id; without it, the config chooses the task.
    """
    cli_overrides, factory = _typed(overrides), None
    if env_factory is not None:
        name = env_factory if isinstance(env_factory, str) else _importable_name(env_factory)
        if not name and not callable(env_factory):
            raise UserError("env_factory must make an env, as in lambda: gymnasium.make(...).")
        factory = env_factory if callable(env_factory) and not name else None
        cli_overrides = merge(
            {"task": "gym"}, merge(cli_overrides, {"env": {"id": name or IN_MEMORY_ID}})
        )
    with _command() as tags:
        check_standalone(composed := for_training(cli_overrides))
        from tidyrl.training import session
        from tidyrl.training.job import Job

        summary = session.train(
            composed.config, Job.standalone(composed, factory=factory, tags=tags)
        )
    out = Path(summary["out"])
    return Result(load(out, trust=True), summary["run_id"], out, summary, factory)


@library_settings()
def evaluate(ref: Ref | None, overrides: Overrides = (), *, trust: bool = False) -> "Evaluation":
    """Test a policy as `tidyrl evaluate` does. Without a `ref`, override `policy` and `task`."""
    from tidyrl.evaluation.testing import evaluate

    with _command():
        config = for_checkpoint(_about(ref, overrides, trust), "eval").config
        return evaluate(config, _factory_of(ref))


@library_settings()
def export(ref: Ref, overrides: Overrides = (), *, trust: bool = False) -> "Export":
    """Write a policy for deployment, as `tidyrl export` does."""
    from tidyrl.commands.export import export

    with _command():
        config = for_checkpoint(_about(ref, overrides, trust), "export").config
        return export(config, _factory_of(ref))


@library_settings()
def record(ref: Ref | None, overrides: Overrides = (), *, trust: bool = False) -> Path:
    """Save episodes as `tidyrl record` does. Without a `ref`, override `policy` and `task`."""
    from tidyrl.commands.record import record

    with _command():
        config = for_checkpoint(_about(ref, overrides, trust), "record").config
        return record(config, _factory_of(ref))


@library_settings()
def compare(
    refs: Ref | Iterable[Ref],
    *,
    by: str | Sequence[str] = (),
    metric: str | None = None,
    same: str | Sequence[str] = (),
    reference: str | os.PathLike[str] | Mapping[str, Sequence[float]] | None = None,
    out: str | os.PathLike[str] | None = None,
) -> "Comparison":
    """Rank runs or sweeps, as `tidyrl compare` does."""
    from tidyrl.commands.compare import compare

    listed = [refs] if isinstance(refs, str | os.PathLike | Result) else refs
    ids = [ref.run_id if isinstance(ref, Result) else _as_text(ref) for ref in listed]
    by, same = ([keys] if isinstance(keys, str) else keys for keys in (by, same))
    scores = Path(reference) if isinstance(reference, str | os.PathLike) else reference
    with _command():
        return compare(ids, by, metric, same, scores, Path(out) if out else None)


@library_settings()
def reproduce(
    ref: Ref,
    *,
    step: int | None = None,
    sample: int | None = None,
    jobs: int = 1,
    trust: bool = False,
) -> "Reproduction":
    """Retrain a run or a study as `tidyrl reproduce` does. The result is true if identical."""
    from tidyrl.commands.reproduce import reproduce_any

    with _command():
        return reproduce_any(_as_text(ref), step, trust, sample, jobs)


@library_settings()
def promote(
    ref: Ref,
    name: str,
    overrides: Overrides = (),
    *,
    alias: str = "champion",
    margin: float | None = None,
    change_terms: bool = False,
    on_estimate: bool = False,
    trust: bool = False,
) -> "Promotion":
    """Decide as `tidyrl promote` does. The result is true if the alias has moved."""
    from tidyrl.commands.promote import promote

    cli_overrides, factory = _about(None, overrides, trust), _factory_of(ref)
    with _command():
        asked = (_as_text(ref), name, alias, margin, cli_overrides)
        return promote(*asked, factory, change_terms, on_estimate)


@library_settings()
def load(ref: Ref, *, trust: bool = False) -> TrainedPolicy:
    """The policy of a run's best checkpoint, or of a checkpoint folder."""
    checkpoint = find_checkpoint(_as_text(ref), "ref").checkpoint.for_acting()
    if parts := policy_references(checkpoint):
        if trust or trained_here(checkpoint):
            import_from_working_folder()
        else:
            _refuse_modules_lying_around([part.module for part in parts])
        if not trust:
            check_allowlist(checkpoint, parts, option="trust=True")
    return TrainedPolicy(checkpoint, trust)


def _refuse_modules_lying_around(modules: Sequence[str]) -> None:
    """Refuse modules in the working folder that the user has not imported.

    They may have come with the run, and a notebook has its folder on sys.path.
    """
    for path, place in source.collect(modules, with_library=False).places.items():
        if (
            source.module_of(path) not in sys.modules
            and Path(place).resolve() == Path(path).resolve()
        ):
            raise UserError(
                f"The run was trained elsewhere, and would run {path} from the working folder.\n"
                "If that is yours, import it first. If you trust whoever made it, add trust=True."
            )


@contextmanager
def _command() -> Iterator[dict[str, str]]:
    import_from_working_folder()
    watch_own_code()
    with explained_disk_errors(), under_active_run() as tags:
        yield tags


def _as_text(ref: Ref) -> str:
    if isinstance(ref, Result):
        run = RunFolder(ref.out)  # A later run may have taken its place there.
        in_place = (run.path / RECORD).exists() and run.run_spec().run_id == ref.run_id
        return str(ref.out) if in_place else ref.run_id
    if not isinstance(ref, str | os.PathLike):
        raise UserError("Give a folder, a run id or what train returned. Save a policy first.")
    return os.fspath(ref)


def _factory_of(ref: Ref | None) -> Callable[..., Any] | None:
    return ref._factory if isinstance(ref, Result) else None


def _about(ref: Ref | None, overrides: Overrides, trust: bool) -> dict[str, Any]:
    given = {"checkpoint": ref and _as_text(ref), "trust": trust}
    return _typed(overrides) | {key: value for key, value in given.items() if value}


def _typed(overrides: Overrides) -> dict[str, Any]:
    if isinstance(overrides, Mapping):
        return unflatten({key: _plain(value) for key, value in overrides.items()})
    return as_tree([overrides] if isinstance(overrides, str) else overrides)


def _plain(value: Any) -> Any:
    """Convert an override to plain values. A class or a function becomes its name."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if callable(value) or isinstance(value, Callback):
        if name := _importable_name(value, in_script=True):
            return name
        raise UserError(
            f"{value!r} has no name that a record could hold. Give a class or a function from the "
            "top of a module, with any options as in {'name': MyClass, 'size': 3}."
        )
    return os.fspath(value) if isinstance(value, Path) else value


def _importable_name(factory: Any, in_script: bool = False) -> str | None:
    """The `module:name` of a factory, if a module defines it. Only then can its run be proved."""
    module, name = getattr(factory, "__module__", ""), getattr(factory, "__qualname__", "")
    found = (in_script or module != "__main__") and getattr(
        sys.modules.get(module), name, None
    ) is factory
    return f"{module}:{name}" if found else None
