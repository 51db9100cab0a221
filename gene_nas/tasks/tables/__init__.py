"""Tables of rows and columns: reading them, and preparing them for a network."""
