"""Readers of lineage, one file a source. Each gives links, and `producers.read` chooses which."""
