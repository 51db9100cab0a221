"""Everything that is kept on disk. Only this package knows the stored formats."""
