"""The model that a run evaluated, opened again only if it is still that model."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

from evalsure.api.explaining_tools import open_model
from evalsure.core.errors import InputError
from evalsure.core.evaluation import Setup
from evalsure.core.model import Fingerprint, ModelOptions

if TYPE_CHECKING:
    from evalsure.attribution.specimen import Specimen

# What a model is called and where it runs. All else in a fingerprint must match.
_MAY_DIFFER = {"model", "revision", "model_version", "device", "stack"}


@dataclass
class RunModel:
    setup: Setup
    moved_to: str | Path | None
    options: ModelOptions

    @property
    def fingerprint(self) -> Fingerprint:
        return self.setup.fingerprint.get("model", {})

    @property
    def has_weights(self) -> bool:
        return self.fingerprint.get("backend") == "transformers"

    @cached_property
    def specimen(self) -> "Specimen":
        ran, system = self.fingerprint, self.setup.system
        if not self.has_weights:
            raise InputError(
                f"{system} gives only replies, and explaining {self.setup.task} needs a model's "
                "weights. Run it on a Hub id or a folder; to read the replies, use `evalsure show`."
            )
        recorded = {
            "dtype": ran["dtype"],
            "revision": None if self.moved_to else ran.get("revision"),
        }
        options = ModelOptions.model_validate(recorded | self.options.identity())
        patches = len(cast(list[str], ran.get("patches", [])))
        name = str(self.moved_to or system.rsplit("+", patches)[0])
        try:
            specimen = open_model(name, options)
        except InputError as error:
            hint = "" if self.moved_to else " If the run's model has moved, give --model."
            raise InputError(f"{error}{hint}") from None
        now = specimen.fingerprint
        if changed := sorted(k for k in {*ran, *now} - _MAY_DIFFER if ran.get(k) != now.get(k)):
            also = " and its --patch" if "patches" in changed else ""
            raise InputError(
                f"{name} is not the model that ran as {system}: its fingerprint differs in "
                f"{', '.join(changed)}. Give that model with --model{also}, or run again."
            )
        return specimen
