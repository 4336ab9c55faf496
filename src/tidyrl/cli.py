"""The command line. A command's own code is imported only when it is run."""

import argparse
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from tidyrl import builtin
from tidyrl.core.errors import TidyError, UserError
from tidyrl.core.version import VERSION
from tidyrl.runs.disk_errors import explained_disk_errors
from tidyrl.support.startup import (
    collect_garbage_rarely,
    import_from_working_folder,
    keep_freed_memory,
    library_settings,
    print_any_text,
)
from tidyrl.user_code.plugins import load_named
from tidyrl.user_code.watch import watch_own_code

# An argument's names and options, as argparse takes them.
Argument: TypeAlias = tuple[tuple[str, ...], dict[str, Any]]
# It returns the exit code, unless that is 0.
Handler: TypeAlias = Callable[[Namespace], int | None]

_REF = "REF is a train folder, a checkpoint folder, an MLflow run id or models:/NAME@ALIAS."


class Command(NamedTuple):
    summary: str
    arguments: Sequence[Argument]
    handler: Handler


COMMANDS: dict[str, Command] = {}


def command(name: str, summary: str, *arguments: Argument) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        COMMANDS[name] = Command(summary, arguments, handler)
        return handler

    return register


def argument(*names: str, **options: Any) -> Argument:
    return names, options


def switch(*names: str, help: str) -> Argument:
    return argument(*names, action="store_true", help=help)


def overrides(help: str | None = None) -> Argument:
    return argument("overrides", nargs="*", metavar="KEY=VALUE", help=help)


def _count(text: str) -> int:
    try:
        if (number := float(text)).is_integer() and number >= 1:
            return int(number)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text} is not a whole number above 0")


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))


_RESOLVED = argument(
    "--resolved", type=_path, metavar="FILE", help="build-env's file for this stage"
)


@command(
    "init",
    "make a new project",
    argument("folder", type=_path, metavar="DIR"),
    argument("--task", metavar="NAME", help="a preset, or my_module:Task"),
    argument("--env", metavar="ID", help="in place of --task: a Gymnasium id, or my_module:Env"),
    argument(
        "--seeds", type=_count, metavar="N", help="train this many; without --study, keep the best"
    ),
    switch("--study", help="compare methods over tasks and seeds, with a report"),
)
def _init(args: Namespace) -> None:
    from tidyrl.commands.init import init

    init(args.folder, args.task, args.env, args.seeds, args.study)


@command(
    "check",
    "try an env out in seconds, as in: tidyrl check task=gym env.id=my_module:Env",
    overrides(),
)
def _check(args: Namespace) -> None:
    from tidyrl.commands.check import check

    check(args.overrides)


@command(
    "build-env",
    "check the env, and write its splits and each stage's config",
    overrides(),
    switch("--study", help="for each run of dvc.yaml"),
)
def _build_env(args: Namespace) -> None:
    from tidyrl.commands.build_env import build_env

    build_env(args.overrides, args.study)


@command(
    "train",
    "train a policy, as in: tidyrl train task=cartpole train.total_steps=1e5",
    overrides(),
    switch("-m", "--multirun", help="sweep over KEY=A,B,..."),
    _RESOLVED,
)
def _train(args: Namespace) -> None:
    from tidyrl.commands.train import train

    train(args.overrides, args.resolved, args.multirun)


@command(
    "evaluate",
    "test a policy, as in: tidyrl evaluate checkpoint=REF eval.episodes=200",
    overrides(),
    _RESOLVED,
)
def _evaluate(args: Namespace) -> None:
    from tidyrl.commands.evaluate import evaluate

    evaluate(args.overrides, args.resolved)


@command(
    "export",
    "write a policy for deployment, as in: tidyrl export checkpoint=REF",
    overrides(),
    _RESOLVED,
)
def _export(args: Namespace) -> None:
    from tidyrl.config.overrides import as_tree
    from tidyrl.loading.stage_files import checkpoint_config

    config = checkpoint_config("export", as_tree(args.overrides), args.resolved)
    from tidyrl.commands.export import export

    export(config)


@command(
    "record",
    "save episodes to learn from, as in: tidyrl record policy=my_module:fn out=DIR",
    overrides(),
)
def _record(args: Namespace) -> None:
    from tidyrl.config.overrides import as_tree
    from tidyrl.loading.configs import for_checkpoint

    config = for_checkpoint(as_tree(args.overrides), "record").config
    from tidyrl.commands.record import record

    record(config)


@command(
    "reproduce",
    "retrain a run or a study; exit 0 if identical, 1 if different, 3 if not comparable",
    argument("ref", metavar="REF", help="or a sweep, or a study's folder"),
    argument("--step", type=_count, metavar="N", help="stop at the first checkpoint from N on"),
    argument(
        "--sample",
        type=_count,
        metavar="K",
        help="retrain only K segments or runs, drawn at random",
    ),
    argument("--jobs", type=_count, default=1, metavar="N", help="retrain N of them side by side"),
    switch("--trust", help="run recorded source that differs from yours"),
)
def _reproduce(args: Namespace) -> int:
    from tidyrl.commands.reproduce import reproduce_any

    return reproduce_any(args.ref, args.step, args.trust, args.sample, args.jobs).exit_code


@command(
    "compare",
    "rank the runs' settings on each problem, and across problems",
    argument("ids", nargs="+", metavar="REF", help="or a sweep, or a study's folder"),
    argument(
        "--by",
        action="append",
        default=[],
        metavar="KEY",
        help="group by this key alone; repeatable",
    ),
    argument("--metric", metavar="NAME", help="as in return; --metric=-length ranks lowest first"),
    argument(
        "--same",
        action="append",
        default=[],
        metavar="KEY",
        help="this key leaves the problem as it is; repeatable",
    ),
    argument(
        "--reference", type=_path, metavar="FILE", help="YAML lines such as cartpole: [22, 500]"
    ),
    argument("--out", type=_path, metavar="DIR"),
)
def _compare(args: Namespace) -> None:
    from tidyrl.commands.compare import compare

    compare(args.ids, args.by, args.metric, args.same, args.reference, args.out)


@command(
    "pick",
    "keep the seed that validated best, and report the spread of all",
    argument("refs", nargs="+", metavar="REF"),
    argument("--out", type=_path, required=True, metavar="DIR", help="for the best run"),
    argument("--report", type=_path, metavar="DIR", help="for seeds.json; by default --out"),
)
def _pick(args: Namespace) -> None:
    from tidyrl.commands.pick import pick

    pick(args.refs, args.out, args.report or args.out)


@command(
    "promote",
    "move an alias to a better model; exit 0 if so, 3 if the old one stays",
    argument("ref", metavar="REF"),
    overrides("as in eval.episodes=500"),
    argument("--name", required=True, metavar="MODEL", help="in MLflow's registry"),
    argument("--alias", default="champion"),
    argument("--margin", type=float, metavar="X", help="the lead that it must surely have"),
    switch("--change-terms", help="set the name's score, requirements or margin"),
    switch("--on-estimate", help="for a run on logs, which cannot be played"),
)
def _promote(args: Namespace) -> int:
    from tidyrl.commands.promote import promote
    from tidyrl.config.overrides import as_tree

    promotion = promote(
        args.ref,
        args.name,
        args.alias,
        args.margin,
        as_tree(args.overrides),
        change_terms=args.change_terms,
        on_estimate=args.on_estimate,
    )
    return 0 if promotion else 3


@command(
    "arena",
    "play a contest team's agent folder on the test episodes; this runs the folder's code",
    argument("folder", type=_path, metavar="AGENT_DIR"),
    overrides("env.*, eval.* or out"),
    argument("--map", action="append", metavar="FILE", help="play this map; repeatable"),
    argument("--episodes", type=_count, metavar="N"),
    argument("--timeout", type=_count, default=10, metavar="S", help="seconds for a step"),
)
def _arena(args: Namespace) -> None:
    from tidyrl.config.overrides import as_tree

    arena = load_named(builtin.ARENA, "arena")
    arena(args.folder, as_tree(args.overrides), args.map, args.episodes, args.timeout)


@command("ui", "open MLflow's UI", argument("--port", type=_count, default=5000))
def _ui(args: Namespace) -> None:
    from tidyrl.commands.ui import ui

    ui(args.port)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> None:  # type: ignore[override]
        raise UserError(f"{message}. See `{self.prog} --help`.")


def _parse(argv: Sequence[str]) -> Namespace:
    parser = _Parser(
        prog="tidyrl",
        description="Reinforcement learning whose every checkpoint can be proved.",
        epilog=_REF,
    )
    parser.add_argument("--version", action="version", version=f"tidyrl {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, arguments, _) in COMMANDS.items():
        own = commands.add_parser(
            name, help=summary, description=summary, epilog=_REF, allow_abbrev=False
        )
        for names, options in arguments:
            own.add_argument(*names, **options)

    args, rest = parser.parse_known_args(argv)
    if "overrides" in args:  # argparse loses those that follow an option.
        args.overrides += [word for word in rest if not word.startswith("-")]
        rest = [word for word in rest if word.startswith("-")]
    if rest:
        raise UserError(f"Unknown argument {rest[0]}. See `tidyrl {args.command} --help`.")
    return args


def run(argv: Sequence[str]) -> int:
    """Run a command line, and return its exit code."""
    import_from_working_folder()
    watch_own_code()
    try:
        with library_settings(), explained_disk_errors():
            args = _parse(argv)
            return COMMANDS[args.command].handler(args) or 0
    except TidyError as error:
        print(error, file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        return 130


def main(command: str | None = None) -> None:
    """The entry point of `tidyrl`, and with a `command`, of a script in pipelines/."""
    collect_garbage_rarely()
    keep_freed_memory()
    print_any_text()
    sys.exit(run([command, *sys.argv[1:]] if command else sys.argv[1:]))
