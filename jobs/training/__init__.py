"""The trainer that every study uses. Only `params` loads without torch."""
