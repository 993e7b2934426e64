"""The parts of a report. Each function gives blocks, and none if there is nothing to show."""
