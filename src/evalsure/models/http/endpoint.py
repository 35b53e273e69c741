"""Where a server is and how to get in: the URL, the key and the proxy. Connects to nothing."""

import ipaddress
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field

from yarl import URL

from evalsure.core.errors import InputError
from evalsure.core.secrets import (
    HIDDEN,
    add_secret,
    add_secrets_in,
    basic_login,
    name_without_secrets,
    spellings_of,
    without_secrets,
)
from evalsure.models.keys import Access, allot_keys, key_flag, url_flag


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

    @property
    def address(self) -> str:
        """Fit for messages and fingerprints: some gateways take the key in the path."""
        return name_without_secrets(self.base)

    @property
    def url_flag(self) -> str:
        return url_flag(self.role)

    @property
    def key_advice(self) -> str:
        flag, variable = key_flag(self.role), self.key_variable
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

    def redact(self, text: str) -> str:
        """Text from this server, made safe to show. What it was sent goes, however ordinary."""
        for secret in self.secrets:
            pattern = re.escape(secret)
            # A placeholder such as "x" is also a part of ordinary words.
            pattern = pattern if len(secret) > 3 else rf"(?<!\w){pattern}(?!\w)"
            text = re.sub(pattern, f"[{HIDDEN}]", text)
        return without_secrets(text)


def find_endpoint(service: Service, base_url: str | None, access: Access | None = None) -> Endpoint:
    """Without `access`, it is the model under test, and alone."""
    access = access or Access()
    url = _base_url(service, base_url, access.role)
    official = _host(url) == _host(URL(service.default_url))
    variable = _key_variable(service, url, access)
    key = _key(variable, access, official=official) if variable else ""
    headers = dict(service.headers)
    if key:
        headers[service.key_header] = service.key_scheme + key
    add_secrets_in(base_url or "")
    # Short values in a query are settings, such as v=1.
    secrets = [key, url.password or url.user, *(v for v in url.query.values() if len(v) > 3)]
    if url.user or url.password:
        login = basic_login(url.user or "", url.password or "")
        headers["Authorization"] = f"Basic {login}"
        secrets.append(login)
    spellings = [each for secret in filter(None, secrets) for each in spellings_of(secret)]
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
        secrets=tuple(sorted(spellings, key=len, reverse=True)),
    )


def _base_url(service: Service, given: str | None, role: str) -> URL:
    if given is not None:
        return _parsed(given, url_flag(role))
    variable = service.url_variable
    return _parsed(os.environ.get(variable, "").strip() or service.default_url, variable)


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


def _parsed(text: str, place: str) -> URL:
    """The text is not repeated in the message: a broken URL's login cannot be told apart."""
    try:
        url = URL(text.strip())
        if url.scheme in ("http", "https") and url.host and not re.search(r"\s", text.strip()):
            url.host.encode("idna")
            return url
    except ValueError:
        pass
    raise InputError(f"{place} is not an http or https URL. Write it as http://localhost:8000/v1.")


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
    return _parsed(proxy if "://" in proxy else f"http://{proxy}", f"{scheme.upper()}_PROXY")


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return f".{host.rstrip('.')}".endswith(".localhost")
    return address.is_loopback or address.is_unspecified
