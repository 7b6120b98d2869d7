import sys

import pytest


@pytest.fixture(autouse=True)
def forbid_ray_start(monkeypatch):
    """Fail a unit test that starts Ray. Such a test belongs in tests/integration."""
    if ray := sys.modules.get("ray"):
        monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("A unit test started Ray."))
