"""One run: its configuration, its folder, its provenance and its terminal output."""
