"""Expected failures. Each message names the file, the cause and the next step."""


class PlacerecError(Exception):
    """A failure that the user can mend. The command line prints it without a traceback."""


class DataError(PlacerecError):
    """A dataset, scan or pose file is missing, malformed or unfit for the task."""


class CheckpointError(PlacerecError):
    """A checkpoint is missing, damaged, unsafe or from a newer release."""


class ConfigError(PlacerecError):
    """A setting is out of range, or settings contradict each other."""


def require_positive(settings: object, *names: str) -> None:
    """Refuse zero or a negative number in any of the named attributes. None passes."""
    for name in names:
        value = getattr(settings, name)
        if value is not None and not value > 0:
            raise ConfigError(f"{name} must be above 0, not {value}.")
