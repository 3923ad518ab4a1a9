import pytest
from hypothesis import HealthCheck, settings

from tests.support.appliance import Appliance
from tests.support.model import ModelServer

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def appliance(tmp_path_factory):
    """One supervisor for every test that leaves the host policy and halts alone."""
    with Appliance(tmp_path_factory.mktemp("shared")) as running:
        yield running


@pytest.fixture
def fresh(tmp_path):
    with Appliance(tmp_path) as running:
        yield running


@pytest.fixture(scope="session")
def base_image(appliance):
    return appliance.json("image", "build", "base")["id"]


@pytest.fixture(scope="session")
def _model_server(appliance):
    with ModelServer() as server:
        appliance.add_providers(server)
        yield server


@pytest.fixture
def model(_model_server):
    _model_server.reset()
    return _model_server
