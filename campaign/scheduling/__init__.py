"""Deciding what should run, and keeping workers in the queue for it."""
