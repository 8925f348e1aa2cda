"""What can happen next. Among equally short traces, the action that is declared first wins."""

# isort: off
from spec.connectors.nixl_push.actions import start, clients, engines, network, clock

__all__ = ["clients", "clock", "engines", "network", "start"]
