"""Four graph networks on hourly station weather."""
