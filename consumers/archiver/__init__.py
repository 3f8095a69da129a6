"""The archiver, which stores the topics as evidence, and keeps that evidence."""
