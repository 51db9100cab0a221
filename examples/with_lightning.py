"""Early stopping on Gene in Lightning: all 300 training digits are trained on, and none is held out.

It needs the extra `lightning`.
"""

import lightning
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from gene_nas.integrations.lightning import GeneCallback


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        inputs, targets = batch
        return nn.functional.cross_entropy(self.layers(inputs), targets)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=0.01)


lightning.seed_everything(0)
pixels, labels = load_digits(return_X_y=True)
data = TensorDataset(torch.tensor(pixels[:300] / 16, dtype=torch.float32), torch.tensor(labels[:300]))

stopping, best = EarlyStopping("gene", patience=3), ModelCheckpoint(monitor="gene")
callbacks = [GeneCallback(), stopping, best]
trainer = lightning.Trainer(max_epochs=200, devices=1, callbacks=callbacks, enable_progress_bar=False)
trainer.fit(Classifier(), DataLoader(data, batch_size=32, shuffle=True))
if stopping.stopped_epoch:
    print(f"stopped early, after {trainer.current_epoch} epochs; the best is in {best.best_model_path}")
