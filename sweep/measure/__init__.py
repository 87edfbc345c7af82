"""Verify, tune and time: one loop for every routine and backend. Runs on the workers only."""
