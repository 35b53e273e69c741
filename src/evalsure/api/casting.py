"""From the user's options to the models of a run."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from evalsure.api.options import Options
from evalsure.cluster.options import ClusterOptions
from evalsure.core.errors import InputError
from evalsure.core.judges import JUDGE, Appointment
from evalsure.core.model import Model, ModelOptions
from evalsure.models import create_model
from evalsure.models.defences import find_defences
from evalsure.models.person import Person
from evalsure.render.visible import visible
from evalsure.runner.cast import Cast
from evalsure.runner.settings import RunSettings
from evalsure.tasks.security.options import AttackOptions

ModelLike = str | Path | Callable[..., Any] | Model


def cast_for(model: ModelLike, given: Options, judges: Sequence[Appointment] = ()) -> Cast:
    target, attack = _target(model, given), given.pick(AttackOptions)
    loading = given.pick(ModelOptions)

    def other(flag: str, spec: ModelLike, url: str | None) -> Model:
        """Named as the target is, it is the target. Otherwise no option carries over."""
        if spec == model and url in (None, loading.base_url) and not loading.patch:
            return target
        try:
            return create_model(_spec(spec), ModelOptions(base_url=url))
        except InputError as error:
            cause = str(error).replace("--base-url", f"--{flag.removesuffix('-model')}-url")
            raise InputError(f"--{flag}: {cause}") from None

    others: dict[str, Model] = {}
    if attack.attacker_model is not None:
        others["attacker"] = other("attacker-model", attack.attacker_model, attack.attacker_url)
    if attack.has_real_control:
        others["control"] = other("control-model", attack.control_model, attack.control_url)
    if named := [(each.model, each.url) for each in judges if each.model is not None]:
        if any(each != named[0] for each in named):
            raise InputError("The tasks name different judges. Run them one by one.")
        others[JUDGE] = other("judge", *named[0])
    if attack.is_typed:
        others["person"] = Person(lambda text: print(f"\n{visible(text)}", file=sys.stderr))
    return Cast(target, find_defences(given.pick(RunSettings).defence), others)


def _target(model: ModelLike, given: Options) -> Model:
    if not given.any_of(ClusterOptions):
        return create_model(_spec(model), given.pick(ModelOptions))
    from evalsure.cluster.ray_fleet import create_pool

    return create_pool(_spec(model), given.pick(ModelOptions), given.pick(ClusterOptions))


def _spec(model: ModelLike) -> str | Callable[..., Any] | Model:
    return str(model) if isinstance(model, Path) else model
