"""Runs any algorithm: one round of one run, and many runs and clients laid on devices."""
