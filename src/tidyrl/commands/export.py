"""export: build each format, check it on real episodes, and only then write it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tidyrl import builtin
from tidyrl.config.schema import Config
from tidyrl.core.errors import UserError
from tidyrl.evaluation.playing import Baselines, Episodes
from tidyrl.evaluation.statistics import score_of
from tidyrl.exporters.exporter import Exporter
from tidyrl.loading.serving import servable
from tidyrl.loading.trained import Trained, open_trained
from tidyrl.release.model_card import Scores, scores_table
from tidyrl.release.register import THIS_MODEL, paired_figures, register, scores_on_test
from tidyrl.runs.output import Output
from tidyrl.support.console import say, warn
from tidyrl.support.files import move, write_files
from tidyrl.support.progress import Progress
from tidyrl.support.project import out_folder
from tidyrl.tracking.attachments import log_exports
from tidyrl.tracking.logged_model import log_model
from tidyrl.tracking.registry import check_name
from tidyrl.user_code.plugins import load_named


@dataclass(frozen=True)
class Export:
    files: list[Path]
    out: Path
    model_uri: str | None  # of policy.onnx in MLflow


def export(config: Config, factory: Callable[..., Any] | None = None) -> Export:
    out, formats = out_folder(config.out, "export"), config.export.formats
    if config.export.register and "onnx" not in formats:
        raise UserError("export.register needs policy.onnx. Add onnx to export.formats.")
    if config.export.register:
        check_name(config.export.register, "export.register")
    if wrappers := config.env.wrappers_to_apply():
        warn(f"env.wrappers {wrappers} are not part of the export. Apply them where it runs.")
    exporters = {name: load_named(builtin.EXPORTERS[name], "export.formats")() for name in formats}
    with Output(out).claimed() as output, open_trained(config, factory) as trained:
        built = {}
        with Progress(
            "Exporting, and checking on real episodes", len(formats), "formats"
        ) as progress:
            for name, exporter in exporters.items():
                built[name] = _files(exporter, trained)
                progress.done += 1
        for name, files in built.items():
            write_files(output.staging(name), files)
            displaced = exporters[name].displaces or "/"
            output.check_free(name, (path for path in files if not Path(path).match(displaced)))
        for name, exporter in exporters.items():
            _set_aside(exporter.displaces, output.own_files(name), out)
        published = output.publish()
        written = dict.fromkeys(str(out / Path(name).parts[0]) for name in published)
        say(f"Checked on real episodes, and wrote: {', '.join(written)}")
        log_exports(trained.checkpoint, out, published)
        uri = None
        if "onnx" in built:
            graphs = list(built["onnx"].values())
            if registered := config.export.register:
                version = register(graphs, trained, registered, _scores(trained, config))
                uri = f"models:/{registered}/{version}"
            else:
                uri = f"models:/{log_model(*servable(graphs, trained)).model_id}"
            say(f"MLflow model: {uri}")
    return Export([out / name for name in published], out, uri)


def _files(exporter: Exporter, trained: Trained) -> dict[str, bytes]:
    """Build one format's files. With several policies, each gets a folder."""
    policies = trained.exportables()
    return {
        f"{name}/{path}" if len(policies) > 1 else path: data
        for name, policy in policies.items()
        for path, data in exporter.build(policy).items()
    }


def _set_aside(pattern: str | None, own: Collection[str], out: Path) -> None:
    for path in sorted(out.glob(pattern)) if pattern else ():
        if path.relative_to(out).as_posix() not in own:
            aside = path
            while aside.exists():
                aside = aside.with_name(f"{aside.name}.old")
            say(f"Keeping {path} as {move(path, aside).name}")


def _scores(trained: Trained, config: Config) -> list[Scores]:
    """The scores for the model card. A model that has met no baseline plays validation episodes."""
    if own := builtin.command_of(config.env.kind, "card"):
        return list(load_named(own, "task")(trained))
    if (tested := scores_on_test(trained)) and len(tested[0].rows) > 1:
        return tested
    task, episodes = trained.task, Episodes("validation", config.train.validation_episodes)
    tables = {THIS_MODEL: episodes.results(task, "the policy", trained.model)}
    tables |= Baselines(config.eval).results(task, episodes, tables[THIS_MODEL]["length"].max())
    score = score_of(tables.values(), task.score)
    figures = paired_figures(tables, score, config.train.requirements)
    title = f"on the {episodes.count:,} validation episodes that chose it, which flatter it"
    return [*tested, scores_table(title, score, figures)]
