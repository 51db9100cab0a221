"""From arguments and users' files to a spec, with everything loaded and checked and nothing written."""
