"""reproduce: retrain a run, a sweep or a study, and say whether the result is the same."""

from tidyrl.core.errors import UserError
from tidyrl.reproduction.run import Reproduction, reproduce
from tidyrl.studies.claims import claims_of
from tidyrl.studies.reproduce import check_study
from tidyrl.support.console import say


def reproduce_any(
    ref: str, step: int | None = None, trust: bool = False, sample: int | None = None, jobs: int = 1
) -> Reproduction:
    for name, count in (("sample", 1 if sample is None else sample), ("jobs", jobs)):
        if not isinstance(count, int) or count < 1:
            raise UserError(f"{name}={count}: it must be a whole number above 0.")
    if (claims := claims_of(ref)) is None:
        return reproduce(ref, step, trust, sample, jobs)
    if step:
        raise UserError("--step is for a single run. For a part of a study, use --sample.")
    say(str(result := check_study(claims, trust, sample, jobs)))
    return result
