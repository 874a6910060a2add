from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--shared", type=Path, help="folder of real files that are not ours to ship")
    parser.addoption("--engines", type=Path, help="Python of a venv with vLLM and SGLang")
    parser.addoption(
        "--clients", type=Path, action="append", help="folder with vllm, aiperf or guidellm"
    )
    parser.addoption("--wheel", type=Path, help="the wheel that the bundled tables come from")


@pytest.fixture(scope="session")
def shared(request):
    folder = request.config.getoption("--shared")
    if folder is None:
        pytest.skip("needs --shared FOLDER")
    return folder.resolve()
