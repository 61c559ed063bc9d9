"""The sections that every report has. A module's `sections` takes one group's Analysis, or the whole campaign."""
