"""Labelled images: the built-in sets, and the user's folders and arrays."""
