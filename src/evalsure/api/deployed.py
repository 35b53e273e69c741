"""What `--deployed` names."""

from pathlib import Path

from evalsure.analysis.analysis_review import Deployed
from evalsure.claims.file import HASH
from evalsure.core.errors import InputError
from evalsure.core.options import Options
from evalsure.core.record import Record

_FIX = "Name a run of the deployed system, or give 12 or more characters of its model hash."


class DeployedOptions(Record):
    deployed: str | Path | None = None


def deployed_in(given: Options) -> Deployed | None:
    if (named := given.pick(DeployedOptions).deployed) is None:
        return None
    if not (named and Path(named).exists()):
        if HASH.fullmatch(str(named)):
            return str(named).lower()
        raise InputError(f'--deployed: "{named}" is neither a run nor a hash. {_FIX}')
    from evalsure.api.sources import open_source

    models = {each.setup.model_hash: each.setup for each in open_source(named)}
    if None in models:
        raise InputError(f"--deployed: {named} has no fingerprint. {_FIX}")
    if len(models) > 1:
        held = ", ".join(f"{setup.system} is {key!s:.12}" for key, setup in models.items())
        raise InputError(f"--deployed: {named} holds several systems. Give one's hash: {held}.")
    return next(iter(models.values()))
