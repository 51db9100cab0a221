"""What a model learns from: samples, their splits and batches, the loss and the optimiser."""
