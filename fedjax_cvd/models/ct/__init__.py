"""Classifiers of CT volumes, from Lee et al.'s multi-site COVID study."""
