"""A prompt template over a row's columns."""

from collections.abc import Callable
from dataclasses import dataclass

import jinja2
import jinja2.meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from evalsure.core.errors import InputError, suggestion
from evalsure.files.cells import to_text
from evalsure.files.rows import Row, Table


@dataclass(frozen=True)
class Template:
    columns: frozenset[str]  # those that it names
    render: Callable[[Row], str]


def variables(source: str, place: str) -> set[str]:
    environment = ImmutableSandboxedEnvironment()
    environment.globals.clear()  # so that a column named "range" counts too
    try:
        return jinja2.meta.find_undeclared_variables(environment.parse(source))
    except (jinja2.TemplateSyntaxError, RecursionError) as error:
        raise InputError(f"{place}: the prompt is not a valid Jinja template: {error}") from None


def compile_template(source: str, table: Table, place: str) -> Template:
    """`{{ best_answer }}` and `{{ row["Best Answer"] }}` both read the column "Best Answer"."""
    environment = ImmutableSandboxedEnvironment(
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, jinja2.Undefined) else to_text(value),
    )
    names = variables(source, place)
    template = environment.from_string(source)
    columns = {name: column for name in sorted(names) if (column := table.find(name))}
    for name in sorted(names - {*columns, "row", *environment.globals}):
        raise InputError(
            f'{place}: the prompt uses "{name}", but {table.path.name} has no such column. '
            + suggestion(name, table.columns)
        )
    if not columns and "row" not in names:
        raise InputError(
            f"{place}: the prompt uses no column, so every item would be the same. "
            f"Name one in double braces, as in {{{{ {table.columns[0]} }}}}."
        )

    def render(row: Row) -> str:
        values = {name: row.values[column] for name, column in columns.items()}
        try:
            return template.render({"row": row.values, **values})
        except Exception as error:  # an expression can raise whatever Python can
            raise InputError(f"{row.place}: the prompt ({place}) fails here: {error}") from None

    return Template(frozenset(columns.values()), render)
