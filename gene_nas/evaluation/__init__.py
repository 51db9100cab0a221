"""Reporting on searches, and judging them by the benchmark's accuracies. No search code may import this."""
