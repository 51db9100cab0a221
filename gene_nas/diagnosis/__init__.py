"""What `gene-nas doctor` finds out: the facts of an installation, and whether its devices compute rightly."""
