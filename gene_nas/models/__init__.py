"""A trained model: what it takes and gives, predicting with it, and exporting it."""
