"""The only place that imports OpenVINO, whose import would otherwise report usage to its maker."""

import sys

# With its telemetry package unimportable, OpenVINO uses its own stub, which does nothing.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino  # noqa: E402

__all__ = ["openvino"]
