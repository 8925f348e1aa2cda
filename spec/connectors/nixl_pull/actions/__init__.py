"""What can happen next. Among equally short traces, the action that is declared first wins."""

# isort: off
from spec.connectors.nixl_pull.actions import start, clients, engines, network, clock, disturbances

__all__ = ["clients", "clock", "disturbances", "engines", "network", "start"]
