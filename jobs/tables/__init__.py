"""Tables as people save them, read so that every error can name its file and row. The studies share this."""
