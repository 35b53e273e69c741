"""The model that a run evaluated, opened again only if it is still that model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

from evalsure.core.errors import InputError
from evalsure.core.evaluation import Setup
from evalsure.core.model import Fingerprint, ModelOptions
from evalsure.interpret.explaining_tools import open_model
from evalsure.models.local.patches import read_patches

if TYPE_CHECKING:
    from evalsure.interpret.hooked import Specimen

# What a model is called and where it runs. All else in a fingerprint must match.
_MAY_DIFFER = {"model", "revision", "model_version", "device", "stack", "defences"}


@dataclass
class RunModel:
    setup: Setup
    moved_to: str | Path | None
    options: ModelOptions  # its patches may also be those of the run's other systems

    @property
    def fingerprint(self) -> Fingerprint:
        return self.setup.fingerprint.get("model", {})

    @property
    def has_weights(self) -> bool:
        return self.fingerprint.get("backend") == "transformers"

    def _patch_files(self) -> tuple[Path, ...]:
        """In the order of the run, which recorded only their hashes."""
        files = {patch.sha256: patch.path for patch in read_patches(self.options.patch)}
        if missing := [each for each in _patches(self.setup) if each not in files]:
            raise InputError(
                f"{self.setup.system} ran with the patch {missing[0][:8]}, and a run keeps no copy "
                "of it. Give its file with --patch."
            )
        return tuple(files[each] for each in _patches(self.setup))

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
        patches = self._patch_files()
        given = self.options.identity() | {"patch": patches}
        options = ModelOptions.model_validate(recorded | given)
        name = str(self.moved_to or system.partition(" + ")[0].rsplit("+", len(patches))[0])
        try:
            specimen = open_model(name, options)
        except InputError as error:
            hint = "" if self.moved_to else " If the run's model has moved, give --model."
            raise InputError(f"{error}{hint}") from None
        now = specimen.fingerprint
        if changed := sorted(k for k in {*ran, *now} - _MAY_DIFFER if ran.get(k) != now.get(k)):
            raise InputError(
                f"{name} is not the model that ran as {system}: its fingerprint differs in "
                f"{', '.join(changed)}. Give that model with --model, or run again."
            )
        return specimen


def refuse_unused_patches(options: ModelOptions, setups: Sequence[Setup]) -> None:
    used = {each for setup in setups for each in _patches(setup)}
    for patch in read_patches(options.patch):
        if patch.sha256 not in used:
            systems = ", ".join(dict.fromkeys(setup.system for setup in setups))
            raise InputError(
                f"{patch.path}: {systems} did not run with this patch ({patch.sha256[:8]}). Give "
                "only the run's own patches, or first run again with this one."
            )


def _patches(setup: Setup) -> list[str]:
    return cast(list[str], setup.fingerprint.get("model", {}).get("patches", []))
