"""Hashes of the data and the code that a run's validation and test rest on."""

from tidyrl.checkpoints.run_folder import Provenance, RunFolder
from tidyrl.provenance.data_names import names_in
from tidyrl.studies.problems import problem_settings
from tidyrl.support.files import digest
from tidyrl.support.imports import LIBRARY
from tidyrl.support.nested import flatten, texts_in
from tidyrl.support.source import reachable


def problem_hashes(run: RunFolder, record: Provenance) -> dict[str, str]:
    return {"env_data": _data_hash(record), "env_source": _source_hash(run, record)}


def _data_hash(record: Provenance) -> str:
    """Without the files that only training's settings name."""
    settings = flatten(record.settings)
    named, tested = (
        names_in(text for _, text in texts_in(each))
        for each in (settings, [problem_settings(settings, "return"), settings.get("env.data")])
    )
    data = {name: hash_ for name, hash_ in record.data_hashes.items() if name not in named - tested}
    return digest(data)[:12]


def _source_hash(run: RunFolder, record: Provenance) -> str:
    """Of the user's modules that make the env."""
    env, hashes = record.settings["env"], record.inputs.get("source", {})
    modules = [text.partition(":")[0] for text in (env["kind"], env.get("id", "")) if ":" in text]
    own = [path for path in hashes if not path.startswith(f"{LIBRARY}/")]
    paths = {path: run.path / "source" / path for path in own}
    files = {path: place.read_bytes() for path, place in paths.items() if place.is_file()}
    return digest({path: hashes[path] for path in sorted(reachable(files, modules))})[:12]
