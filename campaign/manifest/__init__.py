"""From the text of a manifest to its runs. Nothing here writes a file."""
