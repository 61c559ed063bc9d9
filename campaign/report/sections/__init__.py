"""The sections that every report has, for each group and for the whole campaign."""
