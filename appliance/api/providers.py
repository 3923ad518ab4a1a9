"""Model providers. A change applies from the next call on."""

from contextlib import suppress

from fastapi import APIRouter
from pydantic import SecretStr

from appliance.api.common import Actor, Live
from appliance.api.responses import Removed
from appliance.documents import Model
from appliance.errors import BadInput, Failure
from appliance.gateway.events import ProviderAdded, ProviderRemoved, ProviderRotated
from appliance.gateway.providers import Key, Provider
from appliance.gateway.reports import ProviderStatus
from appliance.ledger.writer import Fact
from appliance.supervisor import Supervisor

router = APIRouter(prefix="/providers", tags=["providers"])


class Secret(Model):
    key: SecretStr | None = None
    """Left out for a provider whose key is a systemd credential."""


class NewProvider(Secret):
    provider: Provider


class ProviderModels(Model):
    name: str
    models: list[str]


def _describe(live: Supervisor, provider: Provider) -> ProviderStatus:
    fingerprint = None
    with suppress(Failure):
        fingerprint = live.gateway.providers.key(provider).fingerprint
    return ProviderStatus(**dict(provider), key=fingerprint)


async def _save(
    live: Supervisor, event: type[ProviderAdded], provider: Provider, secret: Secret, actor: str
) -> ProviderStatus:
    if (secret.key is None) == (provider.credential is None):
        raise BadInput("a provider has either a key or a systemd credential")
    key = Key(secret.key.get_secret_value()) if secret.key is not None else live.gateway.providers.read_key(provider)
    await live.ledger.append(Fact(event(**dict(provider), id=provider.name, key=key.fingerprint), actor))
    live.gateway.providers.save(provider, key)
    return _describe(live, provider)


@router.get("")
async def list_providers(live: Live) -> list[ProviderStatus]:
    return [_describe(live, provider) for provider in live.gateway.providers.all.values()]


@router.post("")
async def add(new: NewProvider, live: Live, actor: Actor) -> ProviderStatus:
    if new.provider.name in live.gateway.providers.all:
        raise BadInput(f"provider {new.provider.name} exists; use `provider rotate`, or remove it first")
    return await _save(live, ProviderAdded, new.provider, new, actor)


@router.put("/{name}/key")
async def rotate(name: str, secret: Secret, live: Live, actor: Actor) -> ProviderStatus:
    return await _save(live, ProviderRotated, live.gateway.providers.get(name), secret, actor)


@router.post("/{name}/test")
async def test(name: str, live: Live) -> ProviderModels:
    """Ask the provider for its models, which costs nothing."""
    return ProviderModels(name=name, models=await live.gateway.models_of(live.gateway.providers.get(name)))


@router.delete("/{name}")
async def remove(name: str, live: Live, actor: Actor) -> Removed:
    live.gateway.providers.remove(name)
    await live.ledger.append(Fact(ProviderRemoved(id=name), actor))
    return Removed(removed=name)
