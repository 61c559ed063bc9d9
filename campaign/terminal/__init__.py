"""What a terminal shows while a campaign runs."""
