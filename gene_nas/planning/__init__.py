"""From a user's flags and files to a plan: a spec, with its task and space loaded and checked, and nothing written."""
