"""What the user sees. Results are read from the store only."""
