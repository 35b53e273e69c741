"""The task and the system of a stored run, ready to be asked again."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, chdir, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from evalsure.api.per_task import assigned, find_tasks
from evalsure.api.running import prepared
from evalsure.api.systems import systems_in
from evalsure.core.errors import InputError
from evalsure.core.evaluation import SCORER_CODE, Setup
from evalsure.core.judges import JUDGE
from evalsure.core.model import ModelOptions
from evalsure.core.record import Options
from evalsure.core.task import Task
from evalsure.core.usercode import users_working_folder
from evalsure.core.wording import listed
from evalsure.models.configured import unprompted
from evalsure.models.spec import found_from, is_local, located
from evalsure.runs.folder import Past, Shelf
from evalsure.runs.job import Job, fit_to_model, prepare, with_cells_sent
from evalsure.runs.limits import LimitOptions, Limits
from evalsure.runs.origin import Origin, OutOfReach, read_origin
from evalsure.runs.roles import Role
from evalsure.runs.session import with_judge_recorded

# The stored items and system prompt are used, whatever their files now hold.
_MAY_DIFFER = {"task.items", "task.items_hash", "task.available", "model.system_prompt"}
# Weights are the same wherever they lie and run.
_OF_A_PLACE = {"model.model", "model.revision", "model.device", "model.stack"}


Weights = tuple[str, ModelOptions]


@dataclass(frozen=True)
class Reopened:
    task: Task
    job: Job
    roles: list[Role]  # the target first, without its system prompt
    system_prompt: str | None
    limits: Limits | None
    weights: Weights | None  # if it is a local model's files


def origin_in(past: Past, given: Mapping[str, Any]) -> Origin:
    """`given` has "task", "model" and options that take the place of the run's."""
    setup = past.stored.setup
    origin = read_origin(past.folder, *setup.name)
    if setup.is_of_a_log:
        raise OutOfReach(f"{setup.system} is known only from its replies. Run the system itself.")
    if not (origin and origin.is_ours):
        elsewhere = "was made elsewhere, so no code or server that it names is used"
        raise OutOfReach(
            f"{past.folder} {elsewhere if origin else 'does not say how it was made'}. Repeat its "
            f"`evalsure run` with --reuse --out {past.folder}, which uses the stored replies. "
            "For an audit, run the task by itself."
        )
    if not os.path.isdir(origin.folder):  # noqa: PTH112 (Path's raises where it may not look)
        raise OutOfReach(
            f"{past.folder} was made in {origin.folder}, which is gone. Repeat its `evalsure run` "
            f"with --reuse --out {past.folder}, where its files now are."
        )
    if lacking := [name for name in origin.unstored if name not in given]:
        raise OutOfReach(
            f"{past.folder} could not store its {listed(lacking)}. Give the same again, as in "
            f"evalsure.explain(run, {lacking[0]}=...), or with the flag of that name."
        )
    return origin


@asynccontextmanager
async def reopened(
    past: Past, given: Mapping[str, Any], spent: dict[LimitOptions, Limits]
) -> AsyncIterator[Reopened]:
    """Within it, the working folder is the run's own. A command has one `spent` for all tasks."""
    origin, setup = origin_in(past, given), past.stored.setup
    shelves = past.memo.shelves.values() if past.memo else ()
    options = {**origin.options, **given}
    tasks, model = options.pop("task", origin.tasks), options.pop("model", origin.model)
    if "model" in given and isinstance(model, str | Path):
        model = found_from(str(model), Path.cwd())
    async with AsyncExitStack() as stack:
        stack.enter_context(chdir(origin.folder))
        named, shared = assigned([*tasks] if isinstance(tasks, list | tuple) else [tasks], options)
        flags = Options("explain", shared)
        try:
            part = prepared(find_tasks(named, flags), systems_in([model], flags)[0])
            roles = replace(part.roles, target=unprompted(part.roles.target))
            await roles.open(stack)
        except InputError as error:
            raise OutOfReach(f"{setup.system} could not be set up as it ran. {error}") from None
        if not (task := next((each for each in part.tasks if each.name == setup.task), None)):
            raise OutOfReach(f"The run's task is no longer named {setup.task}. Run it again.")
        settings = part.own_settings[task.name]
        task = await fit_to_model(task, roles.target, {}, roles.defences)
        task = with_cells_sent(task, roles.target)
        job = prepare(task, setup.system, roles.fingerprints, settings, past.stored.recipe)
        stack.enter_context(closing(job.plan))
        _refuse_changed(setup, (await with_judge_recorded(job, roles, settings)).setup)
        # Under the run's own prefix, these replies are forgotten when its replies are.
        prefix = max((each.prefix for each in shelves), default="")
        keys = map(roles.journal_key, roles.models)
        own = {key: Shelf(prefix=prefix, fingerprint_hash=key) for key in keys}
        playing = await roles.roles(settings.sampling, own, text_tools=job.text_tools)
        caps, limits = flags.pick(LimitOptions), None
        if flags.any_of(LimitOptions):
            limits = spent.setdefault(caps, Limits(caps, settings.prices))
        on_disk = isinstance(model, str) and is_local(model)
        weights = located(model, flags.pick(ModelOptions)) if on_disk else None
        with users_working_folder():
            yield Reopened(task, job, playing, origin.system_prompt, limits, weights)


def _refuse_changed(stored: Setup, now: Setup) -> None:
    before, after = stored.flat_fingerprint(), now.flat_fingerprint()
    free = _MAY_DIFFER | (_OF_A_PLACE if isinstance(before.get("model.weights"), dict) else set())
    keys = (key for key in {**before, **after} if key not in free)
    compared = (key for key in keys if key.split(".")[0] in ("model", "task", JUDGE, SCORER_CODE))
    if changed := [key for key in compared if before.get(key) != after.get(key)]:
        raise OutOfReach(
            f"This is not what ran as {stored.system} on {stored.task}: its fingerprint differs "
            f"in {listed(changed)}. Undo that change, or run again and explain the new run."
        )
