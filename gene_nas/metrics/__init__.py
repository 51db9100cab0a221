"""What is measured of a candidate, and the scores that combine the measurements."""
