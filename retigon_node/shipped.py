"""Finds the files that travel with the package: the model bundle, the recipes and the migrations."""

from pathlib import Path


def shipped(relative: str) -> Path:
    """A path of the repository, wherever this installation keeps it."""
    package = Path(__file__).resolve().parent
    in_wheel = package / "_shipped"
    return (in_wheel if in_wheel.is_dir() else package.parent) / relative
