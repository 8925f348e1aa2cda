"""Runs the contract's tests on any connector. The plugin imports this before it imports vLLM."""

from gen.rig.contract.adapter import Adapter

__all__ = ["NAME", "Adapter"]

NAME = "contract"
