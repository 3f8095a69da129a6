"""A made-up company, written out as the exports that a real one would have."""

from auditline.demo.company import Company, write_company
from auditline.demo.incidents import Incident

__all__ = ["Company", "Incident", "write_company"]
