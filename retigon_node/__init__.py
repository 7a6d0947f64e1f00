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
_MODULE_OF = {
    **dict.fromkeys(("Analysis", "Analyzer", "Failure", "analyze", "analyze_many"), "analysis"),
    **dict.fromkeys(
        ("BundleError", "ConfigError", "DeviceError", "RetigonError", "UnreadableError"), "errors"
    ),
    **dict.fromkeys(("Eye", "Outcome"), "findings"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """On first use, since every process of a node imports this module and few of them need a model."""
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
