"""The parts behind `producers.read`.

A file goes through three steps: `formats` opens it as a `Table` of cells, `headers` says what
its columns mean, and `audit`, `snapshots` or `scim` turns the cells into events and facts.
"""
