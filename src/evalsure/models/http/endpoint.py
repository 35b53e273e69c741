"""Where a server is and how to get in: the URL, the key and the proxy. Connects to nothing."""

import ipaddress
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from yarl import URL

from evalsure.core.errors import InputError
from evalsure.core.secrets import (
    HIDDEN,
    add_secret,
    add_secrets_in,
    basic_login,
    for_another_model,
    marks_secret,
    name_without_secrets,
    spellings_of,
    without_secrets,
)
from evalsure.models.keys import Access, allot_keys, key_flag, url_flag

_KEY_HEADERS = {"authorization", "api-key", "x-api-key"}


@dataclass(frozen=True)
class Service:
    prefix: str  # of the model spec, and in capitals of its environment variables
    default_url: str
    key_header: str
    key_scheme: str = ""
    headers: tuple[tuple[str, str], ...] = ()

    @property
    def key_variable(self) -> str:
        return f"{self.prefix.upper()}_API_KEY"

    @property
    def url_variable(self) -> str:
        return f"{self.prefix.upper()}_BASE_URL"


@dataclass(frozen=True)
class Endpoint:
    service: Service
    role: str
    base: str = field(repr=False)  # without login or query
    official: bool  # the service's own host
    key_variable: str | None  # None if the default key is not for this host, and none was named
    query: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    proxy: URL | None = field(repr=False)
    key: str = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)
    # Where a system file states the URL: its key there, and the URL as it is written.
    place: str = ""
    shown: str = field(default="", repr=False)

    @property
    def address(self) -> str:
        """Fit for messages and fingerprints: some gateways take the key in the path."""
        return name_without_secrets(self.shown.partition("?")[0] or self.base)

    @property
    def url_flag(self) -> str:
        return self.place or url_flag(self.role)

    @property
    def key_advice(self) -> str:
        flag, variable = key_flag(self.role), self.key_variable
        if self.service is _APPLICATION or (not self.key and _has_key(self.headers)):
            return 'Check the "headers" of its system file, and the variables that they name.'
        if variable is None:
            return (
                f"It was sent no key: {self.service.key_variable} goes only to its provider's "
                f"host or else the model's. Name the variable that holds its key with {flag}."
            )
        step = f"Check the key in {variable}" if self.key else f"Set {variable} to your key"
        return f"{step}, or name another variable with {flag}."

    def url(self, path: str) -> URL:
        """A path such as "models" is under the base URL; "/props" is beside its "/v1"."""
        base = self.base.removesuffix("/v1") if path.startswith("/") else f"{self.base}/"
        return URL(f"{base}{path}{self.query}", encoded=True)

    def for_its_role(self, record: str) -> str:
        """A judge and an attacker are shown the model's replies, which may hold another's key."""
        return for_another_model(record) if self.role in ("judge", "attacker", "user") else record

    def redact(self, text: str) -> str:
        """Text from this server, made safe to show. What it was sent goes, however ordinary."""
        for secret in self.secrets:
            pattern = re.escape(secret)
            # A placeholder such as "x" is also a part of ordinary words.
            pattern = pattern if len(secret) > 3 else rf"(?<!\w){pattern}(?!\w)"
            text = re.sub(pattern, f"[{HIDDEN}]", text)
        return without_secrets(text)


_APPLICATION = Service("http", default_url="", key_header="")


def find_endpoint(service: Service, base_url: str | None, access: Access | None = None) -> Endpoint:
    """Without `access`, it is the model under test, and alone."""
    access = access or Access()
    place = access.url_place
    url = (
        parsed_url(base_url, place)
        if base_url and place
        else _base_url(service, base_url, access.role)
    )
    official = _host(url) == _host(URL(service.default_url))
    variable = _key_variable(service, url, access)
    if _has_key(access.headers) and access.role not in access.variables:
        variable = None  # it brings its own
    key = _key(variable, access, official=official) if variable else ""
    headers = dict(service.headers)
    if key:
        headers[service.key_header] = service.key_scheme + key
    add_secrets_in(base_url or "")
    headers = with_headers(with_headers(headers, _login(url)), access.headers)
    return Endpoint(
        service=service,
        role=access.role,
        base=f"{url.origin()}{url.raw_path}".rstrip("/"),
        official=official,
        key_variable=variable,
        query=f"?{url.raw_query_string}" if url.raw_query_string else "",
        headers=headers,
        proxy=_proxy(url),
        key=key,
        secrets=_secrets(url, access.headers, [key, *access.private]),
        place=place,
        shown=access.url_shown,
    )


def app_endpoint(
    url: URL,
    headers: Mapping[str, str],
    *,
    role: str,
    shown: str,
    place: str,
    private: Iterable[str],
) -> Endpoint:
    """An application is sent no key but those that its file names."""
    add_secrets_in(str(url))
    return Endpoint(
        service=_APPLICATION,
        role=role,
        base=str(url.origin()),
        official=False,
        key_variable=None,
        query="",
        headers=with_headers(_login(url), headers),
        proxy=_proxy(url),
        key="",
        secrets=_secrets(url, headers, private),
        place=place,
        shown=shown,
    )


def with_headers(usual: Mapping[str, str], over: Mapping[str, str]) -> dict[str, str]:
    """Names that differ only in case are one header."""
    for name, value in over.items():
        check_header(name, value)
    taken = {name.lower() for name in over}
    return {name: each for name, each in usual.items() if name.lower() not in taken} | {**over}


def check_header(name: str, value: str) -> None:
    if not value.isprintable():
        raise InputError(
            f"The header {name} holds a line break or a control character. Remove it, or send "
            "the value in the body."
        )


def _has_key(headers: Mapping[str, str]) -> bool:
    return any(name.lower() in _KEY_HEADERS for name in headers)


def _login(url: URL) -> dict[str, str]:
    if not (url.user or url.password):
        return {}
    return {"Authorization": f"Basic {basic_login(url.user or '', url.password or '')}"}


def _secrets(url: URL, headers: Mapping[str, str], others: Iterable[str]) -> tuple[str, ...]:
    """Every spelling of what a server is sent in confidence, the longest first."""
    # Short values in a query are settings, such as v=1.
    found = [*others, url.password or url.user, *(v for v in url.query.values() if len(v) > 3)]
    for name, value in (_login(url) | {**headers}).items():
        if marks_secret(name) and value.split():
            found.append(token := value.split()[-1])  # after any scheme, such as Bearer
            add_secret(token, name)
    spellings = [each for secret in filter(None, found) for each in spellings_of(secret)]
    return tuple(sorted(spellings, key=len, reverse=True))


def _base_url(service: Service, given: str | None, role: str) -> URL:
    if given is not None:
        return parsed_url(given, url_flag(role))
    variable = service.url_variable
    return parsed_url(os.environ.get(variable, "").strip() or service.default_url, variable)


def _host(url: URL) -> str:
    return f"{url.scheme}://{url.host}:{url.port}"


def _key_variable(service: Service, url: URL, access: Access) -> str | None:
    hosts, homes = {}, [_host(URL(service.default_url))]
    for role, (spec, given) in access.models.items():
        if isinstance(spec, str) and spec.startswith(f"{service.prefix}:"):
            with suppress(InputError):  # it is reported when that model is made
                hosts[role] = _host(_base_url(service, given, role))
    hosts[access.role] = _host(url)
    # The variable for the URL is set together with the one for the key, so it names a provider.
    with suppress(InputError):
        homes.append(_host(_base_url(service, None, access.role)))
    return allot_keys(hosts, access.variables, service.key_variable, homes)[access.role]


def parsed_url(text: str, place: str, example: str = "http://localhost:8000/v1") -> URL:
    """The text is not repeated in the message: a broken URL's login cannot be told apart."""
    try:
        url = URL(text.strip())
        if url.scheme in ("http", "https") and url.host and not re.search(r"\s", text.strip()):
            url.host.encode("idna")
            return url
    except ValueError:
        pass
    raise InputError(f"{place} is not an http or https URL. Write it as {example}.")


def _key(variable: str, access: Access, *, official: bool) -> str:
    key = os.environ.get(variable, "").strip()
    named_by = [role for role, named in access.variables.items() if named == variable]
    if named_by and not key:  # what was typed is not repeated, as it may be the key itself
        raise InputError(
            f"{key_flag(named_by[0])} names a variable that is not set. Give the name of the "
            "environment variable that holds the key, without a $."
        )
    if official and not key:
        raise InputError(
            f"{variable} is not set. Set it to your key, or name your own server with "
            f"{url_flag(access.role)}."
        )
    add_secret(key, variable)
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{variable} holds a line break or a non-ASCII character. Copy it again.")
    return key


def _proxy(url: URL) -> URL | None:
    host = url.host or ""
    if _is_loopback(host):
        return None
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    scheme = url.scheme if url.scheme in proxies else "all"
    if scheme not in proxies or proxy_bypass(f"{host}:{url.port}"):
        return None
    proxy = proxies[scheme]
    return parsed_url(proxy if "://" in proxy else f"http://{proxy}", f"{scheme.upper()}_PROXY")


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return f".{host.rstrip('.')}".endswith(".localhost")
    return address.is_loopback or address.is_unspecified
