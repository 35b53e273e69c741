"""Reading a claims file. Its sources need not exist yet."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from evalsure.claims.file import FOR_MARGINS, FOR_RATES, MEASURES, THRESHOLDS, Claim, pinned
from evalsure.core.errors import InputError, suggestion
from evalsure.core.rates import Rate
from evalsure.core.record import Record, describe_invalid
from evalsure.files.documents import Lines, place_of, read_yaml_with_lines

MAX_CLAIMS = 1000
_SHARED = [key for key in Claim.model_fields if key not in ("name", "primary")]


class _Header(Record):
    confidence: Rate = Field(default=0.95, ge=0.5, lt=1)
    require_recorded: bool = False


@dataclass(frozen=True)
class _Places:
    path: Path
    lines: Lines

    def of(self, *keys: str | int) -> str:
        return place_of(self.path, self.lines, *keys)

    def in_claim(self, number: int, key: str | int = "") -> str:
        """Where the claim's value was written: in the claim, or at the top."""
        shared = ("claims", number, key) not in self.lines and (key,) in self.lines
        return self.of(key) if shared else self.of("claims", number, key)


@dataclass(frozen=True)
class ClaimsFile:
    path: Path
    sha256: str
    confidence: float
    require_recorded: bool
    claims: list[Claim]
    _places: _Places

    def place(self, claim: Claim, key: str) -> str:
        return self._places.in_claim(self.claims.index(claim), key)


def read_claims(path: Path) -> ClaimsFile:
    document, lines = read_yaml_with_lines(path)
    places = _Places(path, lines)
    if not isinstance(document, dict):
        raise InputError(f'{path.name}: this is not a claims file. Start with a line "claims:".')
    known = [*_Header.model_fields, *_SHARED, "claims"]
    for key in (key for key in document if key not in known):
        fix = "Move it into a claim." if key in Claim.model_fields else suggestion(key, known)
        raise InputError(f'{places.of(key)}: unknown key "{key}". {fix}')
    listed = document.get("claims")
    if not (isinstance(listed, list) and 0 < len(listed) <= MAX_CLAIMS):
        raise InputError(
            f'{places.of("claims")}: "claims" must list 1 to {MAX_CLAIMS:,} claims, each starting '
            'with "- name:".'
        )
    try:
        header = _Header(**{key: document[key] for key in _Header.model_fields if key in document})
    except ValidationError as error:
        raise InputError(f"{places.of(_key_of(error))}: {describe_invalid(error)}") from None

    shared = {key: document[key] for key in _SHARED if key in document}
    _refuse_blanks(shared, places)
    claims = [_claim(own, shared, number, places) for number, own in enumerate(listed)]
    _refuse_conflicts(claims, shared, places)
    # A checkout on Windows may change the line endings, and nothing else.
    sha256 = hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
    return ClaimsFile(path, sha256, header.confidence, header.require_recorded, claims, places)


def _claim(own: object, shared: dict[str, Any], number: int, places: _Places) -> Claim:
    if not isinstance(own, dict):
        raise InputError(f'{places.in_claim(number)}: this is not a claim. Start with "- name:".')
    for key in own.keys() & _Header.model_fields.keys():
        raise InputError(
            f'{places.in_claim(number, key)}: "{key}" is for the whole file. Move it to the top.'
        )
    _refuse_blanks(own, places, "claims", number)
    try:
        return Claim.model_validate(_with_shared(own, shared))
    except ValidationError as error:
        place = places.in_claim(number, _key_of(error))
        raise InputError(f"{place}: {describe_invalid(error, Claim)}") from None


def _refuse_blanks(values: dict[str, Any], places: _Places, *at: str | int) -> None:
    """A pin that was never filled in must not pass for no pin."""
    for key in (key for key, value in values.items() if value is None or value == {}):
        raise InputError(f'{places.of(*at, key)}: "{key}" has no value. Give one, or remove it.')


def _with_shared(own: dict[str, Any], shared: dict[str, Any]) -> dict[str, Any]:
    """A claim's own measure or threshold replaces the shared one, and its mappings add to them."""
    replaced = [key for keys in (MEASURES, THRESHOLDS) if own.keys() & keys for key in keys]
    compares = "margin" in own or ("margin" in shared and "margin" not in replaced)
    dropped = {*replaced, *(FOR_RATES if compares else FOR_MARGINS)}
    values = {key: value for key, value in shared.items() if key not in dropped} | own
    if "fingerprint" in shared and "fingerprint" in own:
        values["fingerprint"] = pinned(shared["fingerprint"]) | pinned(own["fingerprint"])
    if isinstance(shared.get("settings"), dict) and isinstance(own.get("settings"), dict):
        values["settings"] = shared["settings"] | own["settings"]
    return values


def _refuse_conflicts(claims: list[Claim], shared: dict[str, Any], places: _Places) -> None:
    for number, claim in enumerate(claims):
        if any(claim.name == each.name for each in claims[:number]):
            place = places.in_claim(number, "name")
            raise InputError(f'{place}: two claims are named "{claim.name}". Rename one.')
        if claim.primary and any(each.primary for each in claims[:number]):
            raise InputError(
                f"{places.in_claim(number, 'primary')}: only one claim can be primary. With none, "
                "all of them decide."
            )
    for key in shared:
        if not any(key in claim.model_fields_set for claim in claims):
            raise InputError(f'{places.of(key)}: "{key}" applies to none of the claims. Remove it.')


def _key_of(error: ValidationError) -> str | int:
    """The key that `describe_invalid` speaks of."""
    problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    return problem["loc"][0] if problem["loc"] else ""
