"""The commands: their flags and their output. Each module has `define(flags, argv)` and `run(flags)`."""
