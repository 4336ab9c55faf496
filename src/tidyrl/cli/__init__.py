"""The command line. Each command is imported only when it is run."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from tidyrl import builtin
from tidyrl.cli.ranks import is_launched, train_as_rank
from tidyrl.core.errors import TidyError, UserError
from tidyrl.core.version import VERSION
from tidyrl.support.command import library_settings, watch_own_code
from tidyrl.support.disk_errors import explained_disk_errors
from tidyrl.support.plugins import load_named
from tidyrl.support.startup import (
    collect_garbage_rarely,
    import_from_working_folder,
    keep_freed_memory,
    print_any_text,
)

_STAGES = {
    "build-env": "check the env, and write its splits and each stage's config",
    "train": "train a policy, as in: tidyrl train task=cartpole train.total_steps=1e5",
    "evaluate": "test a policy, as in: tidyrl evaluate checkpoint=REF eval.episodes=200",
    "export": "write a policy for deployment, as in: tidyrl export checkpoint=REF",
}
_REF = "REF is a train folder, a checkpoint folder, an MLflow run id or models:/NAME@ALIAS."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> None:  # type: ignore[override]
        raise UserError(f"{message}. See `{self.prog} --help`.")


def _count(text: str) -> int:
    try:
        if (number := float(text)).is_integer() and number >= 1:
            return int(number)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text} is not a whole number above 0")


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="tidyrl",
        description="Reinforcement learning whose every checkpoint can be proved.",
        epilog=_REF,
    )
    parser.add_argument("--version", action="version", version=f"tidyrl {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name, help=summary, description=summary, epilog=_REF, allow_abbrev=False
        )

    init = add("init", "make a new project")
    init.add_argument("folder", type=_path, metavar="DIR")
    about = init.add_mutually_exclusive_group()
    about.add_argument("--task", metavar="NAME", help="a preset, or my_module:Task")
    about.add_argument("--env", metavar="ID", help="a Gymnasium id, or my_module:Env")
    init.add_argument(
        "--seeds", type=_count, metavar="N", help="train this many; without --study, keep the best"
    )
    init.add_argument(
        "--study", action="store_true", help="compare methods over tasks and seeds, with a report"
    )
    check = add(
        "check", "try an env out in seconds, as in: tidyrl check task=gym env.id=my_module:Env"
    )
    check.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    for name, summary in _STAGES.items():
        stage = add(name, summary)
        stage.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
        if name == "train":
            stage.add_argument(
                "-m", "--multirun", action="store_true", help="sweep over KEY=A,B,..."
            )
        if name == "build-env":
            stage.add_argument("--study", action="store_true", help="for each run of dvc.yaml")
        else:
            stage.add_argument(
                "--resolved", type=_path, metavar="FILE", help="build-env's file for this stage"
            )
    record = add(
        "record", "save episodes to learn from, as in: tidyrl record policy=my_module:fn out=DIR"
    )
    record.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    reproduce = add(
        "reproduce",
        "retrain a run or a study; exit 0 if identical, 1 if different, 3 if not comparable",
    )
    reproduce.add_argument("ref", metavar="REF", help="or a sweep, or a study's folder")
    reproduce.add_argument(
        "--step", type=_count, metavar="N", help="stop at the first checkpoint from N on"
    )
    reproduce.add_argument(
        "--sample",
        type=_count,
        metavar="K",
        help="retrain only K stretches or runs, drawn at random",
    )
    reproduce.add_argument(
        "--jobs", type=_count, default=1, metavar="N", help="retrain N of them side by side"
    )
    reproduce.add_argument(
        "--trust", action="store_true", help="run recorded source that differs from yours"
    )
    compare = add("compare", "rank the runs' settings on each problem, and across problems")
    compare.add_argument("ids", nargs="+", metavar="REF", help="or a sweep, or a study's folder")
    compare.add_argument(
        "--by",
        action="append",
        default=[],
        metavar="KEY",
        help="group by this key alone; repeatable",
    )
    compare.add_argument(
        "--metric", metavar="NAME", help="as in return; --metric=-length ranks lowest first"
    )
    compare.add_argument(
        "--same",
        action="append",
        default=[],
        metavar="KEY",
        help="this key leaves the problem as it is; repeatable",
    )
    compare.add_argument(
        "--reference", type=_path, metavar="FILE", help="YAML lines such as cartpole: [22, 500]"
    )
    compare.add_argument("--out", type=_path, metavar="DIR")
    pick = add("pick", "keep the seed that validated best, and report the spread of all")
    pick.add_argument("refs", nargs="+", metavar="REF")
    pick.add_argument("--out", type=_path, required=True, metavar="DIR", help="for the best run")
    pick.add_argument(
        "--report", type=_path, metavar="DIR", help="for seeds.json; by default --out"
    )
    promote = add(
        "promote", "move an alias to a better model; exit 0 if so, 3 if the old one stays"
    )
    promote.add_argument("ref", metavar="REF")
    promote.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help="as in eval.episodes=500"
    )
    promote.add_argument("--name", required=True, metavar="MODEL", help="in MLflow's registry")
    promote.add_argument("--alias", default="champion")
    promote.add_argument(
        "--margin", type=float, metavar="X", help="the lead that it must surely have"
    )
    promote.add_argument(
        "--change-terms", action="store_true", help="set the name's score, requirements or margin"
    )
    promote.add_argument(
        "--on-estimate", action="store_true", help="for a run on logs, which cannot be played"
    )
    arena = add(
        "arena",
        "play a contest team's agent folder on the test episodes; this runs the folder's code",
    )
    arena.add_argument("folder", type=_path, metavar="AGENT_DIR")
    arena.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="env.*, eval.* or out")
    arena.add_argument("--map", action="append", metavar="FILE", help="play this map; repeatable")
    arena.add_argument("--episodes", type=_count, metavar="N")
    arena.add_argument("--timeout", type=_count, default=10, metavar="S", help="seconds for a step")
    add("ui", "open MLflow's UI").add_argument("--port", type=_count, default=5000)
    return parser


def _dispatch(argv: Sequence[str]) -> int:
    args, rest = _parser().parse_known_args(argv)
    if "overrides" in args:  # argparse loses those that follow an option.
        args.overrides += [each for each in rest if not each.startswith("-")]
        rest = [each for each in rest if each.startswith("-")]
    if rest:
        raise UserError(f"Unknown argument {rest[0]}. See `tidyrl {args.command} --help`.")
    match args.command:
        case "init":
            from tidyrl.stages.init import init

            init(args.folder, args.task, args.env, args.seeds, args.study)
        case "check":
            from tidyrl.config.compose import for_training
            from tidyrl.config.overrides import as_tree
            from tidyrl.stages.check import check

            composed = for_training(as_tree(args.overrides))
            check(composed.config, composed.overrides)
        case "build-env" if args.study:
            if args.overrides:
                raise UserError("--study takes its settings from dvc.yaml and params.yaml alone.")
            from tidyrl.stages.build_pipeline import build_study

            build_study()
        case "build-env":
            from tidyrl.cli.pipeline import build_env

            build_env(args.overrides)
        case "train" if is_launched():
            if args.multirun:
                raise UserError("torchrun shares one run among its ranks. Leave out --multirun.")
            train_as_rank(args.overrides, args.resolved)
        case "train" if args.multirun:
            from tidyrl.cli.sweep import sweep

            sweep(args.overrides)
        case "train":
            from tidyrl.tracking.client_process import client_beside

            with client_beside() as client:
                from tidyrl.cli.train import train

                train(args.overrides, args.resolved, client=client)
        case "evaluate":
            from tidyrl.cli.pipeline import evaluate

            evaluate(args.overrides, args.resolved)
        case "export":
            from tidyrl.cli.pipeline import export

            export(args.overrides, args.resolved)
        case "record":
            from tidyrl.config.compose import for_checkpoint
            from tidyrl.config.overrides import as_tree

            config = for_checkpoint(as_tree(args.overrides), "record").config
            from tidyrl.stages.record import record

            record(config)
        case "reproduce":
            from tidyrl.stages.reproduce import EXIT_CODES
            from tidyrl.stages.reproduce_study import reproduce_any

            result = reproduce_any(args.ref, args.step, args.trust, args.sample, args.jobs)
            return EXIT_CODES[result.verdict]
        case "compare":
            from tidyrl.stages.compare import compare

            compare(args.ids, args.by, args.metric, args.same, args.reference, args.out)
        case "pick":
            from tidyrl.stages.pick import pick

            pick(args.refs, args.out, args.report or args.out)
        case "promote":
            from tidyrl.config.overrides import as_tree
            from tidyrl.stages.promote import promote

            typed = as_tree(args.overrides)
            asked = (args.ref, args.name, args.alias, args.margin, typed)
            return 0 if promote(*asked, None, args.change_terms, args.on_estimate) else 3
        case "arena":
            from tidyrl.config.overrides import as_tree

            arena = load_named(builtin.ARENA, "arena")
            arena(args.folder, as_tree(args.overrides), args.map, args.episodes, args.timeout)
        case "ui":
            from tidyrl.cli.ui import ui

            ui(args.port)
    return 0


def run(argv: Sequence[str]) -> int:
    """Run a command line, and return its exit code."""
    import_from_working_folder()
    watch_own_code()
    try:
        with library_settings(), explained_disk_errors():
            return _dispatch(argv)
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
