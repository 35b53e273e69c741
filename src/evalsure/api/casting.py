"""From the user's options to the models of a run."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from evalsure.core.errors import InputError
from evalsure.core.judges import JUDGE, Appointment
from evalsure.core.model import Model, ModelOptions
from evalsure.core.options import Options
from evalsure.models import create_model
from evalsure.models.defences import find_defences
from evalsure.models.keys import MODEL, Access, KeyOptions, url_flag
from evalsure.models.person import Person
from evalsure.models.ray.options import ClusterOptions
from evalsure.models.spec import access_for
from evalsure.reports.visible import visible
from evalsure.runs.cast import Cast
from evalsure.runs.settings import RunSettings
from evalsure.security.options import AttackOptions

ModelLike = str | Path | Callable[..., Any] | Model
_BASELINE = "baseline"


def cast_for(model: ModelLike, given: Options, judges: Sequence[Appointment] = ()) -> Cast:
    attack, loading = given.pick(AttackOptions), given.pick(ModelOptions)
    variables = given.pick(KeyOptions).by_role
    wanted: dict[str, tuple[Any, str | None]] = {}
    if attack.attacker_model is not None:
        wanted["attacker"] = (attack.attacker_model, attack.attacker_url)
    if attack.has_real_control:
        wanted["control"] = (attack.control_model, attack.control_url)
    if named := [(each.model, each.url) for each in judges if each.model is not None]:
        if any(each != named[0] for each in named):
            raise InputError("The tasks name different judges. Run them one by one.")
        wanted[JUDGE] = named[0]
    # Named as the target is, it is the target. Otherwise no option carries over.
    own = (model, loading.base_url)
    wanted = {role: own if each == (model, None) else each for role, each in wanted.items()}
    access = access_for({MODEL: own, **wanted}, variables)
    target = _target(model, given, access[MODEL])
    others: dict[str, Model] = {}
    for role, (spec, url) in wanted.items():
        is_target = (spec, url) == own and not loading.patch and role not in variables
        others[role] = target if is_target else _other(spec, access[role], base_url=url)
    if attack.is_typed:
        others["person"] = Person(lambda text: print(f"\n{visible(text)}", file=sys.stderr))
    return Cast(target, find_defences(given.pick(RunSettings).defence), others)


def audit_casts(
    model: ModelLike, given: Options, baseline: ModelLike | None, url: str | None
) -> list[Cast]:
    """The baseline has no defence, and takes none of the model's options but `chat`."""
    if baseline is None:
        return [cast_for(model, given)]
    loading = given.pick(ModelOptions)
    models = {MODEL: (model, loading.base_url), _BASELINE: (baseline, url)}
    access = access_for(models, given.pick(KeyOptions).by_role)
    own = Cast(_target(model, given, access[MODEL]), find_defences(given.pick(RunSettings).defence))
    chat = False if loading.chat is False else None
    other = Cast(_other(baseline, access[_BASELINE], base_url=url, chat=chat))
    return [own, replace(other, label=_BASELINE) if other.system == own.system else other]


def _target(model: ModelLike, given: Options, access: Access) -> Model:
    if not given.any_of(ClusterOptions):
        return create_model(_spec(model), given.pick(ModelOptions), access)
    from evalsure.models.ray.driver import create_pool

    return create_pool(_spec(model), given.pick(ModelOptions), given.pick(ClusterOptions))


def _other(spec: ModelLike, access: Access, **options: Any) -> Model:
    role = access.role
    try:
        return create_model(_spec(spec), ModelOptions(**options), access)
    except InputError as error:
        flag = f"--{role}" if role in (JUDGE, _BASELINE) else f"--{role}-model"
        raise InputError(f"{flag}: {str(error).replace('--base-url', url_flag(role))}") from None


def _spec(model: ModelLike) -> str | Callable[..., Any] | Model:
    return str(model) if isinstance(model, Path) else model
