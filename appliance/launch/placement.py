"""What sandbox a job gets, and whether on this host or on the cluster."""

from dataclasses import replace

from appliance.policy.host import HostPolicy
from appliance.policy.model import GradingEnvelope, Policy, Role
from sandbox.spec import Gpus, Limits, Placement


def limits(policy: Policy, role: Role) -> Limits:
    return Limits(**policy.envelope(role).limits.model_dump(exclude={"requests"}))


def gpus(policy: Policy, role: Role, host: HostPolicy | None) -> Gpus | None:
    envelope = policy.envelope(role)
    count = envelope.gpus if isinstance(envelope, GradingEnvelope) else 0
    if not count:
        return None
    return Gpus(count, host.gpu_kind if host else HostPolicy.model_fields["gpu_kind"].default)


def cluster(host: HostPolicy | None) -> Placement | None:
    if not host or not host.kubernetes:
        return None
    settings = host.kubernetes.model_dump(exclude={"roles", "patience"})
    return Placement(**settings, pending_timeout=host.kubernetes.patience)


def pod(policy: Policy, role: Role, host: HostPolicy | None) -> Placement | None:
    """Return a role's placement on the cluster, or None for this host.

    A pod has no door, so a role that needs one stays.
    """
    envelope = policy.envelope(role)
    place = cluster(host)
    if not (place and host and host.kubernetes and role in host.kubernetes.roles) or envelope.grants_anything:
        return None
    assert isinstance(envelope, GradingEnvelope)
    return replace(place, runtime_class=envelope.runtime_class, node_selector=tuple(envelope.node_selector.items()))
