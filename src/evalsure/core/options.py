"""Keyword arguments, shared out among the layers that use them."""

from collections.abc import Mapping
from typing import Any, get_args, get_origin

from evalsure.core.errors import InputError, suggestion
from evalsure.core.record import R, Record, validated

_SEVERAL = (list, tuple, set, range)


class Options:
    """The command line's flags, with underscores. None means that one was not given."""

    def __init__(self, place: str, given: Mapping[str, Any], *records: type[Record]) -> None:
        known = dict.fromkeys(name for record in records for name in record.model_fields)
        for name in given:
            if name not in known:
                raise InputError(f'{place}: unknown option "{name}". {suggestion(name, known)}')
        self._place = place
        self._given = {name: value for name, value in given.items() if value is not None}

    def any_of(self, record: type[Record]) -> bool:
        return not self._given.keys().isdisjoint(record.model_fields)

    def pick(self, record: type[R]) -> R:
        values = {}
        for name, field in record.model_fields.items():
            if name in self._given:
                value = self._given[name]
                single = _is_tuple(field.annotation) and not isinstance(value, _SEVERAL)
                values[name] = (value,) if single else value
        return validated(record, values, self._place)


def _is_tuple(annotation: object) -> bool:
    return any(get_origin(each) is tuple for each in (annotation, *get_args(annotation)))
