"""Importing, fetching and checking station data sets."""
