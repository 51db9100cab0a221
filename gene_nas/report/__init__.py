"""Runs as one HTML page, or as a CSV file. Nothing here loads torch, or the code of the user's own space."""
