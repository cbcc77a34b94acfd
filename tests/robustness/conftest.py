from tests.commands.conftest import small_towns  # noqa: F401
