"""Keeps keys and passwords out of messages and stored runs.

Known secrets are the values of variables whose names mark them, and whatever `add_secret` is given.
Messages also lose what merely looks like one. Replies are scored as they were, and lose only the
known secrets that cannot be ordinary text, and the values that a system file takes from the
environment.
"""

import base64
import hashlib
import json
import os
import re
from collections.abc import Callable, Sequence
from urllib.parse import quote, quote_plus, unquote

HIDDEN = "hidden"

_SECRET_NAME = re.compile(
    r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|AUTHORIZATION|COOKIE)S?\d*(_|$)"
    r"|(^|_)(PASS|AUTH|PAT|SAS|JWT|BEARER|DSN|WEBHOOK|CONNECTION_STRING)(_|$)|_(PWD|PW)$"
)
# A name such as TOKEN_FILE or KEY_VAULT_NAME is about a secret, and holds none.
_ABOUT_A_SECRET = re.compile(
    r"_(FILE|PATH|DIR|SOCK|ENV|NAME|TYPE|MODE|MODEL|HOST|DOMAIN|ENDPOINT|REGION|VERSION)$"
    r"|(?<!WEBHOOK)_UR[LI]$|^GIT_CONFIG_KEY_"
)
# What local servers are given in place of a key, and the values of switches.
_PLACEHOLDER = re.compile(
    r"(sk.)?(ollama|lm.?studio|local(host)?|openai|anything|whatever|placeholder|default|(api.?)?key"
    r"|(not?|un).?(key.?)?(needed|required|used|set)|password|secret|testing|(dis|en)abled)"
    r"|[\d.]{,7}",
    re.IGNORECASE,
)
_WORDS_OR_NUMBER = re.compile(r"[A-Za-z_. -]{,19}|[\d.,-]{,19}")

# Up to the last @, since a password may hold one. It may hold a slash too, unlike a port.
_LOGIN = re.compile(r"""(?<=://)([^\s/@:]*:(?!\d+/)[^\s"]{,500}|[^\s/]{,500})@""")
_QUERY = re.compile(r"(https?://[^\s?]{1,2000})\?[^\s'\"]+")
_PARAMETER = re.compile(r"(?<=[?&])([\w.-]{1,80})=([^\s&#'\"]+)")
_LABELLED = re.compile(
    r"""(\b(?:Bearer|Basic) |(?:api.?key|token|secret|password)["']?(?:=|: ?)["']?"""
    r"|\b(?=sk-[\w-]{20}))([\w.~+/=-]*[\w=])",
    re.IGNORECASE,
)
_SEAL = "evalsure-hidden"
_SEALED = re.compile(rf"\[{_SEAL} \w+ [0-9a-f]{{4}}\]")

# An ordinary word is looked for only under these keys: elsewhere it may be a record's own term.
_FREE_TEXT = frozenset(
    ("text", "content", "prompt", "reasoning", "context", "sources", "arguments", "served_by")
) | {"reason", "answer", "read", "message", "reply", "actions", "secrets"}
_FREE_TEXT |= {"thinking", "reasoning_content"}  # within what a reply carries
_FREE_TEXT |= {"earlier", "messages"}  # of an attack
_TOO_COMMON = re.compile(r".{,3}|true|false|null|none", re.IGNORECASE)


class _Known:
    """The secrets seen so far. An application may load its own at any time, or drop them."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {}  # by each spelling of a secret, the longest first
        self.distinct: tuple[str, ...] = ()  # those that are no ordinary text
        self.in_json: tuple[str, ...] = ()
        self.words: dict[str, str] = {}  # private values that could be ordinary text, with names
        self.passages: dict[str, str] = {}  # of replies, that hold a piece of a secret
        self._environment: dict[bytes, bytes] = {}

    def now(self) -> "_Known":
        # Called for every trial, and reading os.environ itself would decode every entry.
        current: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]
        if current != self._environment:
            self._environment = dict(current)
            for name, value in self._environment.items():
                self._read(os.fsdecode(name), os.fsdecode(value).strip())
        return self

    def add(self, secret: str, name: str, *, distinct: bool = False) -> None:
        if secret in self.names or len(secret) < 6 or _PLACEHOLDER.fullmatch(secret):
            return
        name, spellings = re.sub(r"\W", "_", name), spellings_of(secret)
        names = dict.fromkeys(spellings, name) | self.names
        self.names = {each: names[each] for each in sorted(names, key=len, reverse=True)}
        if distinct or is_secret(secret):
            self.distinct = tuple(s for s in self.names if s in spellings or s in self.distinct)
            self.in_json = tuple(_dumped(each)[1:-1] for each in self.distinct)

    def add_url(self, url: str, name: str) -> None:
        if login := _LOGIN.search(url):
            user, _, password = map(unquote, login[1].partition(":"))
            self.add(password or user, name)
            self.add(login[1].partition(":")[2], name)  # as it was typed
            # A weak password is distinct beside its user's name.
            for whole in (login[0], f"{user}:{password}@") if password else ():
                self.add(whole, name, distinct=True)
            self.add(basic_login(user, password), name, distinct=True)
        for parameter in _PARAMETER.finditer(url):
            if _is_secret_parameter(parameter[1]):
                self.add(unquote(parameter[2]), name)
                self.add(parameter[0], name, distinct=not is_secret(parameter[2]))

    def _read(self, name: str, value: str) -> None:
        if "://" in value:
            self.add_url(value, name)
        if marks_secret(name) and not (os.path.isabs(value) and os.path.exists(value)):  # noqa: PTH110, PTH117 (Path's raises on an overlong name)
            self.add(value, name)
            # A list of keys, "Bearer KEY", or the lines of a private key.
            for part in filter(is_secret, re.split(r"[\s,;]+", value)):
                self.add(part, name)


_known = _Known()


def marks_secret(name: str) -> bool:
    name = re.sub(r"\W", "_", name.upper())
    return bool(_SECRET_NAME.search(name)) and not _ABOUT_A_SECRET.search(name)


def is_secret(value: str) -> bool:
    """Whether it cannot be ordinary text, as "false", "4096", "EMPTY" and "created_at" can."""
    return len(value) >= 8 and not _WORDS_OR_NUMBER.fullmatch(value)


def spellings_of(secret: str) -> list[str]:
    """As it is, and as a URL, JSON or Python's repr would quote it."""
    raw = secret.encode(errors="replace")
    quoted = (quote(raw), quote(raw, safe=""), quote_plus(raw))
    return [*dict.fromkeys((secret, *quoted, json.dumps(secret)[1:-1], repr(secret)[1:-1]))]


def basic_login(user: str, password: str) -> str:
    return base64.b64encode(f"{user}:{password}".encode(errors="replace")).decode()


def add_secret(secret: str, name: str) -> None:
    """From now on it is shown as [name]."""
    _known.now().add(secret, name)


def add_private(value: str, name: str) -> None:
    """A variable's value that must be in no output, whatever its name and however ordinary."""
    known, name = _known.now(), re.sub(r"\W", "_", name)
    known.add_url(value, name)
    tokens = filter(is_secret, value.split()) if _LABELLED.match(value) else ()
    for each in (value, value.rstrip("/"), *tokens):
        if is_secret(each):
            known.add(each, name)
        if each not in known.distinct and not _TOO_COMMON.fullmatch(each):
            known.words |= dict.fromkeys(spellings_of(each), name)


def add_passage(passage: str, name: str) -> None:
    """Words that hold a piece of a secret. Stored trials lose them, and the journal does not."""
    _known.passages.setdefault(passage, re.sub(r"\W", "_", name))


def add_secrets_in(url: str) -> None:
    _known.now().add_url(url, HIDDEN)


def without_secrets(message: str) -> str:
    """For messages, which can also spare short passwords, and the login and query of any URL."""
    message = _QUERY.sub(r"\1", _LOGIN.sub("", message))
    known = _known.now()
    for secret, name in known.names.items():
        if secret in known.distinct:
            message = message.replace(secret, f"[{name}]")
        elif secret in message:
            message = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", f"[{name}]", message)
    message = _words_replaced(message, _label)
    message = _PARAMETER.sub(
        lambda m: f"{m[1]}=[{HIDDEN}]" if _is_secret_parameter(m[1]) else m[0], message
    )
    return _LABELLED.sub(lambda m: f"{m[1]}[{HIDDEN}]" if is_secret(m[2]) else m[0], message)


def name_without_secrets(name: str) -> str:
    """For a name or an address that identifies a system, so that no ordinary word is lost."""
    return _replaced(_QUERY.sub(r"\1", _LOGIN.sub("", name)), _label)


def text_without_secrets(text: str) -> str:
    """For text that is about to be cut, after which a part of a secret would not be known."""
    return _words_replaced(_replaced(text, _label), _label)


def json_without_secrets(record: str) -> str:
    """Only text changes: numbers and the names of fields never do."""
    record = _json_replaced(record, _label)
    if not (found := [each for each in _known.passages if _dumped(each)[1:-1] in record]):
        return record
    return _texts_changed(record, lambda text, key: _without(found, text, key))


def _without(passages: Sequence[str], text: str, key: str) -> str:
    """Passages may overlap. One that is a small number goes only where it is all of a line."""
    spans = sorted(
        (*found.span(), _known.passages[each])
        for each in (passages if key in _FREE_TEXT else ())
        if each in text
        for found in re.finditer(_standing_alone(each), text)
    )
    kept, done = [], 0
    for start, end, name in spans:
        kept += [text[done:start], f"[{name}]"] if start >= done else []
        done = max(done, end)
    return "".join((*kept, text[done:]))


def _standing_alone(passage: str) -> str:
    if passage.isdigit() and len(passage) < 3:
        return rf"(?m)^ *{passage} *$"
    before, after = (r"[^\W_]" if end.isalnum() else "(?!)" for end in (passage[0], passage[-1]))
    return f"(?<!{before}){re.escape(passage)}(?!{after})"


def for_another_model(record: str) -> str:
    """Ordinary words stay, since a judge's verdict may turn on them."""
    return _json_replaced(record, _label, words=False)


def sealed(record: str) -> str:
    """JSON without secrets, which `unsealed` restores for as long as they are known."""
    return _json_replaced(record, _seal)


def unsealed(record: str) -> str | None:
    """None if a secret in it is no longer known: its placeholder must not be scored."""
    if _SEAL not in record:
        return record
    known = _known.now()
    secrets = {_seal(each): _dumped(each)[1:-1] for each in (*known.distinct, *known.words)}
    if not secrets.keys() >= set(_SEALED.findall(record)):
        return None
    return _SEALED.sub(lambda seal: secrets[seal[0]], record)


def sealed_names(record: str) -> list[str]:
    return [*dict.fromkeys(seal.split()[1] for seal in _SEALED.findall(record))]


def _label(secret: str) -> str:
    return f"[{_name_of(secret)}]"


def _name_of(secret: str) -> str:
    return _known.names.get(secret) or _known.words[secret]


def _seal(secret: str) -> str:
    """Its 16 bits of hash tell that a variable has changed, and are too few to give it away."""
    check = hashlib.sha256(secret.encode(errors="replace")).hexdigest()[:4]
    return f"[{_SEAL} {_name_of(secret)} {check}]"


def _replaced(text: str, placeholder: Callable[[str], str]) -> str:
    if not (found := [secret for secret in _known.now().distinct if secret in text]):
        return text
    return re.sub("|".join(map(re.escape, found)), lambda match: placeholder(match[0]), text)


def _words_replaced(text: str, placeholder: Callable[[str], str]) -> str:
    if not (found := sorted((each for each in _known.words if each in text), key=len)):
        return text
    whole = rf"(?<![A-Za-z0-9])({'|'.join(map(re.escape, reversed(found)))})(?![A-Za-z0-9])"
    # A word may also be a part of a seal.
    pattern = f"{_SEALED.pattern}|{whole}"
    return re.sub(pattern, lambda match: placeholder(match[1]) if match[1] else match[0], text)


def _json_replaced(record: str, placeholder: Callable[[str], str], *, words: bool = True) -> str:
    known = _known.now()
    words = words and any(_dumped(each)[1:-1] in record for each in known.words)
    if not (words or any(secret in record for secret in known.in_json)):
        return record

    def change(value: str, key: str) -> str:
        text = _replaced(value, placeholder)
        return _words_replaced(text, placeholder) if words and key in _FREE_TEXT else text

    return _texts_changed(record, change)


def _texts_changed(record: str, change: Callable[[str, str], str]) -> str:
    """`change` takes each text, and the key that it stands under."""

    def replaced(value: object, key: str) -> object:
        if isinstance(value, dict):
            return {name: replaced(each, name) for name, each in value.items()}
        if isinstance(value, list):
            return [replaced(each, key) for each in value]
        return change(value, key) if isinstance(value, str) else value

    return _dumped(replaced(json.loads(record), ""))


def _dumped(value: object) -> str:
    """As pydantic writes it."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _is_secret_parameter(name: str) -> bool:
    return marks_secret(name) or name.lower().rpartition("-")[2] in ("sig", "signature", "code")
