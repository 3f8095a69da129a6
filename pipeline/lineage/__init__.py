"""Lineage: what sources state about flows, the graph of them, and the sensitivity that follows."""
