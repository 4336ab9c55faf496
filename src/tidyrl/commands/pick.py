"""pick: of one setting's seeds, keep the run that validated best, and report their spread."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from tidyrl.core.errors import UserError
from tidyrl.core.requirements import requirements_of, unmet
from tidyrl.core.results import MISSING_RATE, check_ranks_runs, metric_of
from tidyrl.provenance.identity import identity_of
from tidyrl.runs.history import standing
from tidyrl.runs.output import Output
from tidyrl.runs.run_folder import SUMMARY, RunFolder, runs_in
from tidyrl.support.console import readable, say, warn
from tidyrl.support.files import read_json, write_json
from tidyrl.tracking.refs import find_run


def pick(refs: Sequence[str], out: Path, report: Path) -> None:
    runs = _by_seed([run for ref in refs for run in runs_in(Path(ref)) or [find_run(ref, "RUN")]])
    summaries = {seed: read_json(run.path / SUMMARY) for seed, run in runs.items()}
    best = max(runs, key=lambda seed: standing(summaries[seed]["best"]))
    name = metric_of(summaries[best]["best_by"])
    check_ranks_runs(name)
    results = {seed: summary["best"]["validation"] for seed, summary in summaries.items()}
    scores = {seed: result[name] for seed, result in results.items() if name in result}
    if not (values := list(scores.values())):
        raise UserError(f"No seed gave a number for {name} in validation, so none can be picked.")
    spread = {"mean": statistics.mean(values), "min": min(values), "max": max(values)}
    spread |= {"std": statistics.stdev(values)} if len(values) > 1 else {}
    figures = {f"{name}_{key}": value for key, value in spread.items()}
    figures |= {f"seed_{seed}": value for seed, value in scores.items()}
    lacking = {
        seed: result[key]
        for seed, result in results.items()
        if (key := name + MISSING_RATE) in result
    }
    figures |= {f"seed_{seed}{MISSING_RATE}": share for seed, share in lacking.items()}

    runs[best].checkpoint("best")  # which checks its hashes
    with Output(out).claimed() as output:
        output.publish_run(runs[best])
    with Output(report).claimed() as output:
        document = {"seeds": len(runs), "best_seed": best, "validation": figures}
        write_json(output.staging("pick") / "seeds.json", document)
        output.publish()
    each = ", ".join(f"{key} {readable(value)}" for key, value in spread.items())
    say(f"Validation {name} over {len(scores)} seeds: {each}.")
    for seed, share in lacking.items():
        say(f"Seed {seed} lacks it in {share:.0%} of the episodes.")
    say(f"Seed {best} is best. Files: {out}")
    required = requirements_of(runs[best].run_spec().settings["train"].get("require", ()))
    if missed := unmet(required, results[best]):
        warn(f"No seed meets train.require. The closest misses {missed}.")


def _by_seed(runs: Sequence[RunFolder]) -> dict[int, RunFolder]:
    by_seed: dict[int, RunFolder] = {}
    first = identity_of(runs[0].run_spec())
    for run in runs:
        if not run.is_finished:
            raise UserError(f"{run.path} has not finished. Let it, or leave it out.")
        identity = identity_of(run.run_spec())
        seed = identity.settings["seed"]
        alike = identity._replace(settings=identity.settings | {"seed": first.settings["seed"]})
        if changes := alike._replace(machine=first.machine).changes_since(first):
            raise UserError(
                f"{run.path} differs from {runs[0].path} in {changes[0]}, and not in its seed "
                "alone. Remove it, or use `tidyrl compare`."
            )
        by_seed[seed] = run
    return dict(sorted(by_seed.items()))
