import pytest


@pytest.fixture(scope="session")
def engines_python(request):
    python = request.config.getoption("--engines")
    if python is None:
        pytest.skip("needs the engines: make oracles")
    return str(python.absolute())  # Resolving the link would leave the venv.
