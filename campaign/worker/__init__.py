"""The processes that claim and execute runs."""
