"""Convolutions and normalisation in C, which stand in for torch's on a CPU where they are faster."""
