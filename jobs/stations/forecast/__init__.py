"""`campaign forecast`: the next hours at every station, from a campaign's saved models."""
