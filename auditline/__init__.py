"""auditline: an event-driven audit pipeline for Databricks Unity Catalog.

Importing this package loads nothing else of ours: users often have a `pipeline.py` of their own.
"""

__version__ = "0.1.0"
