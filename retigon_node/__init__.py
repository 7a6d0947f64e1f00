"""A DICOM node that screens fundus photographs for glaucoma. docs/python.md describes the names here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from retigon_node.analysis import Analyzer, analyze, analyze_many
    from retigon_node.analysis.results import Analysis, Failure
    from retigon_node.errors import BundleError, ConfigError, DeviceError, RetigonError, UnreadableError
    from retigon_node.findings import Eye, Outcome

__version__ = "0.2.0"
__all__ = [
    "Analysis",
    "Analyzer",
    "BundleError",
    "ConfigError",
    "DeviceError",
    "Eye",
    "Failure",
    "Outcome",
    "RetigonError",
    "UnreadableError",
    "analyze",
    "analyze_many",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """On first use, since every process of a node imports this module and few of them need a model."""
        if name in __all__:
            for module in ("errors", "findings", "analysis"):
                if found := getattr(import_module(f"{__name__}.{module}"), name, None):
                    return found
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
