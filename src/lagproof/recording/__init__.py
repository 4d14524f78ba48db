"""The recording: typed facts, and the file that holds them."""
