"""Compiled federated-learning sweeps on medical data."""

__version__ = "0.1.0"
