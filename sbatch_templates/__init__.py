"""The shipped site files."""
