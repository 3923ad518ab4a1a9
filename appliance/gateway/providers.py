"""Model providers and their keys. A key is read for one purpose: the header of a call to its own provider."""

import hashlib
import os
import re
from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator
from yarl import URL

from appliance.documents import Model
from appliance.errors import BadInput, Failure, NotFound
from appliance.home import write_private
from appliance.policy import globs
from appliance.policy.model import Pattern

Api = Literal["anthropic", "openai"]


class Price(Model):
    """Dollars for a million tokens, for models that the bundled price list does not know."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)


class Provider(Model):
    name: str = Field(pattern=r"^[a-zA-Z0-9][a-zA-Z0-9_-]{0,62}$")
    api: Api
    url: str
    models: tuple[Pattern, ...] = Field(min_length=1)
    price: Price | None = None
    credential: str | None = Field(None, pattern=r"^[a-zA-Z0-9][a-zA-Z0-9_.-]*$")
    """The name of a systemd credential that holds the key."""

    @field_validator("url")
    @classmethod
    def _plain_address(cls, text: str) -> str:
        url = URL(text.strip())
        if (
            url.scheme not in ("http", "https")
            or not url.host
            or url.user
            or url.password
            or url.query_string
            or url.fragment
        ):
            raise ValueError("give an http or https address with no user, password or query")
        return str(url).rstrip("/").removesuffix("/v1")

    def serves(self, model: str) -> bool:
        return any(globs.matches(pattern, model) for pattern in self.models)


class Key:
    def __init__(self, text: str) -> None:
        self.secret = text.strip().removeprefix("\ufeff")
        if not re.fullmatch(r"[!-~]{1,8192}", self.secret):
            raise BadInput("a key is one line of printable ASCII with no spaces")
        self.fingerprint = hashlib.sha256(self.secret.encode()).hexdigest()[:16]

    def __repr__(self) -> str:
        return f"Key({self.fingerprint})"

    def scrub(self, data: bytes) -> bytes:
        return data.replace(self.secret.encode(), b"[key removed]")


class Providers:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        stored = (Provider.model_validate_json(path.read_bytes()) for path in sorted(folder.glob("*.json")))
        self.all = {provider.name: provider for provider in stored}
        self._keys: dict[str, Key] = {}

    def get(self, name: str) -> Provider:
        if name not in self.all:
            raise NotFound(f"there is no provider {name}; `appliance provider list` shows them")
        return self.all[name]

    def serving(self, api: Api, model: str) -> Provider | None:
        """Return the provider with the most specific pattern for the model."""
        offers = [
            (len(pattern.replace("*", "")), provider.name)
            for provider in self.all.values()
            for pattern in provider.models
            if provider.api == api and globs.matches(pattern, model)
        ]
        return self.all[max(offers)[1]] if offers else None

    def key(self, provider: Provider) -> Key:
        if provider.name not in self._keys:
            self._keys[provider.name] = self.read_key(provider)
        return self._keys[provider.name]

    def read_key(self, provider: Provider) -> Key:
        path = self._folder / f"{provider.name}.key"
        if provider.credential:
            if "CREDENTIALS_DIRECTORY" not in os.environ:
                raise Failure(f"systemd gave the supervisor no credentials; add LoadCredential={provider.credential}")
            path = Path(os.environ["CREDENTIALS_DIRECTORY"], provider.credential)
        try:
            return Key(path.read_text())
        except OSError as error:
            raise Failure(f"cannot read the key of provider {provider.name}: {error.strerror}") from None

    def save(self, provider: Provider, key: Key) -> None:
        if provider.credential:
            (self._folder / f"{provider.name}.key").unlink(missing_ok=True)
        else:
            write_private(self._folder / f"{provider.name}.key", key.secret.encode())
        write_private(self._folder / f"{provider.name}.json", provider.model_dump_json().encode())
        self.all[provider.name] = provider
        self._keys[provider.name] = key

    def remove(self, name: str) -> None:
        del self.all[self.get(name).name]
        self._keys.pop(name, None)
        for suffix in ("json", "key"):
            (self._folder / f"{name}.{suffix}").unlink(missing_ok=True)
