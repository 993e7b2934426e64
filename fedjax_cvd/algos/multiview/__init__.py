"""Clustering by clients that each hold one view of a group of samples.

A shard is a group and `client.kind` a view. A group's clients are friends, and a view's are peers.
"""
