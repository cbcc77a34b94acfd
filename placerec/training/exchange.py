"""The options --descriptors and --export, with which a config gives only the data and the protocol."""

from pathlib import Path

from jsonargparse import ArgumentParser, Namespace

from placerec.errors import ConfigError
from placerec.methods.stored_descriptors import StoredDescriptors
from placerec.retrieval.exchange import DescriptorFile, require_free


def add_exchange_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--descriptors",
        type=Path | None,
        help="For `test`: score this .npz file, in the form that `predict` writes, in place of the config's method.",
    )
    parser.add_argument(
        "--export",
        type=Path | None,
        help="For `test`: score nothing, and write the frames and the truth as FILE.npz, or with the scans as FOLDER.",
    )


def take_exchange_options(settings: Namespace, command: str) -> Path | None:
    """Put a file of descriptors in the model's place, and return the path to export to. Neither stays a setting."""
    descriptors, export = settings.pop("descriptors"), settings.pop("export")
    if (descriptors or export) and command not in ("test", "validate"):
        raise ConfigError(f"--descriptors and --export are for `test` and `validate`. Run `{command}` without them.")
    if descriptors and export:
        raise ConfigError("--export scores nothing, and so contradicts --descriptors. Pass one of them.")
    if descriptors or export:
        settings.ckpt_path = None  # A run's config may name one.
    if descriptors:
        distance_of = settings.model if DescriptorFile.read(descriptors).label("distance") else None
        settings.model = Namespace(
            class_path=f"{StoredDescriptors.__module__}.{StoredDescriptors.__name__}",
            init_args=Namespace(file=descriptors, distance_of=distance_of),
        )
    if export:
        require_free(export)
    return export
