import pytest
from hypothesis.internal.conjecture import providers


@pytest.fixture(autouse=True)
def _same_examples(monkeypatch):
    """Hypothesis mixes in constants from whichever of our modules are loaded, which depends on the other tests."""
    monkeypatch.setattr(providers, "_get_local_constants", providers.Constants)
