"""The only place that imports OpenVINO, whose import would otherwise report usage to its maker."""

import sys

TELEMETRY = "openvino_telemetry"

# With its telemetry package unimportable, OpenVINO binds its own stub, which does nothing.
_the_hosts = sys.modules.get(TELEMETRY)
sys.modules[TELEMETRY] = None  # type: ignore[assignment]
try:
    import openvino
finally:
    del sys.modules[TELEMETRY]
    if _the_hosts:
        sys.modules[TELEMETRY] = _the_hosts

__all__ = ["openvino"]
