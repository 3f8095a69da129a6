"""The evidence: Delta Lake tables of events, facts, policies, alerts and rejects."""
