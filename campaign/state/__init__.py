"""What a campaign is, how it is stored, and how its state follows from its files."""
