"""Gene against L_S and a held-out fifth, on small data sets."""
