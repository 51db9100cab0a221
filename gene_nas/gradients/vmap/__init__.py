"""The general path: every sample goes through the model as a batch of one, and all of them together, under `vmap`.

The model never sees a batch, so it cannot mix or misplace one. Autograd runs outside `vmap`, on the stacked tensors.
"""
