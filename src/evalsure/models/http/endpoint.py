"""Where a server is and how to get in: the URL, the key and the proxy. Connects to nothing."""

import base64
import ipaddress
import os
import re
from dataclasses import dataclass, field

from yarl import URL

from evalsure.core.errors import InputError
from evalsure.core.secrets import without_secrets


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


@dataclass(frozen=True)
class Endpoint:
    service: Service
    address: str  # without login or query: fit for messages and fingerprints
    official: bool  # the service's own host
    query: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    proxy: URL | None = field(repr=False)
    key: str = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)

    def url(self, path: str) -> URL:
        """A path such as "models" is under the base URL; "/props" is beside its "/v1"."""
        base = self.address.removesuffix("/v1") if path.startswith("/") else f"{self.address}/"
        return URL(f"{base}{path}{self.query}", encoded=True)

    def redact(self, text: str) -> str:
        """Text from a server or a library, made safe to show."""
        for secret in self.secrets:
            pattern = re.escape(secret)
            # A placeholder such as "x" is also a part of ordinary words.
            pattern = pattern if len(secret) > 3 else rf"(?<!\w){pattern}(?!\w)"
            text = re.sub(pattern, "[hidden]", text)
        return without_secrets(text)


def find_endpoint(service: Service, base_url: str | None) -> Endpoint:
    variable = f"{service.prefix.upper()}_BASE_URL"
    if base_url is not None:
        url = _parsed(base_url, "--base-url")
    else:
        url = _parsed(os.environ.get(variable, "").strip() or service.default_url, variable)
    official = url.host == URL(service.default_url).host
    key = _key(service, required=official)
    headers = dict(service.headers)
    if key:
        headers[service.key_header] = service.key_scheme + key
    # Short values in a query are settings, such as v=1.
    secrets = [key, url.password or url.user, *(v for v in url.query.values() if len(v) > 3)]
    if url.user or url.password:
        login = base64.b64encode(f"{url.user or ''}:{url.password or ''}".encode()).decode()
        headers["Authorization"] = f"Basic {login}"
        secrets.append(login)
    return Endpoint(
        service=service,
        address=f"{url.origin()}{url.raw_path}".rstrip("/"),
        official=official,
        query=f"?{url.raw_query_string}" if url.raw_query_string else "",
        headers=headers,
        proxy=_proxy(url),
        key=key,
        secrets=tuple(sorted(filter(None, secrets), key=len, reverse=True)),
    )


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


def _key(service: Service, *, required: bool) -> str:
    variable = service.key_variable
    key = os.environ.get(variable, "").strip()
    if required and not key:
        raise InputError(
            f"{variable} is not set. Set it to your key, or name your own server with --base-url."
        )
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
