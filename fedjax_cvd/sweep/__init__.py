"""From a grid of settings to compiled programs, and from those to a work directory."""
