"""Following up an audit's worst findings."""

from pathlib import Path

from evalsure.auditing.analysis import Design
from evalsure.auditing.audit_parts import EXPLAINED, TRACE_SAMPLES
from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice
from evalsure.core.model import ModelOptions
from evalsure.interpret.api import explain_worst
from evalsure.interpret.explaining_tools import HandOffOptions, TraceOptions
from evalsure.interpret.steps import RunModel
from evalsure.interpret.store import read_explanations
from evalsure.runs.reader import read_run
from evalsure.runs.writer import write_run

_FROM_REPLIES = ("suppression",)
_FROM_WEIGHTS = ("consistency", "boundary", "suppression", "fresh")


def explain_audit(folder: Path, design: Design, loading: ModelOptions) -> list[Notice]:
    """Stores the explanations. One that cannot be made does not cost the audit its report."""
    notices = []
    with write_run(folder) as writer:
        own = {e.setup.task: e for e in read_run(folder) if e.setup.system == design.system}
        done = {each.task for each in read_explanations(folder) if each.system == design.system}
        model = RunModel(own[design.running[0].task].setup, None, loading)
        options = HandOffOptions(limit=EXPLAINED[design.size])
        tracing = TraceOptions(samples=TRACE_SAMPLES[design.size])
        for task in _FROM_WEIGHTS if model.has_weights else _FROM_REPLIES:
            if task in own and task not in done:
                try:
                    made = explain_worst(own[task], model, options, tracing)
                except InputError as error:
                    message = f"The findings of {task} were not explained. {error}"
                    notices.append(Notice(code="not_explained", message=message))
                else:
                    writer.save_explanations(made)
    return notices
