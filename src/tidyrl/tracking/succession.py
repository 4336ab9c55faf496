"""Moving an alias so that, of two promotions against one holder, only one succeeds.

MLflow cannot move an alias on a condition, but it numbers versions in one order for all clients.
So a winner's version claims to succeed the holder that it has beaten, and the first claim holds.
Whoever finds a claim that its maker has not carried out does so, since that may have been killed.
"""

from dataclasses import dataclass

from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from tidyrl.tracking.errors import tracking_errors
from tidyrl.tracking.registry import holder_of, registered_model
from tidyrl.tracking.store import Store

_CLAIM, _SETTLED = "tidyrl.succeeds", "tidyrl.took_alias"


@dataclass
class Succession:
    store: Store
    name: str
    alias: str
    # The version that holds the alias, or 0, and the latest one when that was found.
    holder: int = 0
    latest: int = 0

    def find_holder(self) -> None:
        with tracking_errors():
            self.latest, self.holder = self._latest(), self._holder()
            while open_claims := [v for v in self._claims(self.holder) if _SETTLED not in v.tags]:
                self._carry_out(self.holder, int(open_claims[0].version))
                self.holder = self._holder()

    def claim(self) -> dict[str, str]:
        """The tags with which to register a version that has beaten the holder."""
        return {_CLAIM: f"{self.alias}:{self.holder}"}

    def take(self, version: int) -> bool:
        """Give the alias to that version, or delete it if another has been quicker."""
        with tracking_errors():
            # After a rollback, the holder has old claims on it, which were settled long ago.
            first = next(
                claim
                for claim in self._claims(self.holder)
                if int(claim.version) > self.latest or _SETTLED not in claim.tags
            )
            if int(first.version) == version and (
                _SETTLED in first.tags or self._holder() in (self.holder, version)
            ):
                self._carry_out(self.holder, version)
                return True
            self.store.client.delete_model_version(self.name, str(version))
            return False

    def _carry_out(self, holder: int, version: int) -> None:
        client = self.store.client
        if self._holder() == holder:
            client.set_registered_model_alias(self.name, self.alias, str(version))
            # Had this process stalled just then, it would have undone a later promotion.
            for later in self._claims(version)[:1]:
                self._carry_out(version, int(later.version))
        elif self._holder() != version:  # It has lost, or has already been succeeded.
            return
        client.set_model_version_tag(self.name, str(version), _SETTLED, "true")

    def _claims(self, holder: int) -> list[ModelVersion]:
        claims = []
        for number in range(holder + 1, self._latest() + 1):
            try:
                version = self.store.client.get_model_version(self.name, str(number))
            except MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
            else:
                claims += [version] if version.tags.get(_CLAIM) == f"{self.alias}:{holder}" else []
        return claims

    def _holder(self) -> int:
        version = holder_of(self.store, self.name, self.alias)
        return int(version.version) if version else 0

    def _latest(self) -> int:
        model = registered_model(self.store, self.name)
        return (
            max((int(version.version) for version in model.latest_versions), default=0)
            if model
            else 0
        )
