"""What the user can say about a task when naming it."""

from pathlib import Path
from typing import Any

from pydantic import Field

from evalsure.core.errors import InputError
from evalsure.core.judges import JudgeOptions
from evalsure.core.task import Split
from evalsure.core.units import SampleOptions


class TaskOptions(SampleOptions, JudgeOptions):
    """The runner applies the limit. A generated task reads it to know how many items to make."""

    data: Path | None = None
    of: Any = None  # the task that a check is about
    stated_confidence: bool = False  # for calibration
    allow_unsandboxed: bool = False
    variant: tuple[str, ...] = ()  # of the prompt, for `sensitivity`
    split: Split | None = None  # of a frozen benchmark
    canary: str | None = None  # for `contamination`, as are the next two
    rephrased: str | Path | None = None  # a column, or a file
    subset: tuple[str, ...] = ()
    shots: int | None = Field(default=None, ge=0)
    scorer: tuple[Any, ...] = ()  # in place of the task's own

    def refuse(self, *names: str, because: str) -> None:
        """A flag that a task would ignore must not pass in silence."""
        for name in names:
            if getattr(self, name):
                raise InputError(f"{because}. Leave out --{name.replace('_', '-')}.")
