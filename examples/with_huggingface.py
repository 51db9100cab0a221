"""Early stopping on Gene with Hugging Face's Trainer, with no validation set and no download.

It needs the extra `huggingface`.
"""

import numpy as np
from sklearn.datasets import load_digits
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments, set_seed

from gene_nas.integrations.huggingface import GeneCallback

set_seed(0)
pixels, labels = load_digits(return_X_y=True)
words = (pixels.reshape(-1, 8, 8) > 7) @ 2 ** np.arange(8)  # each row of an image is one of 256 words
data = [
    {"input_ids": [256, *text], "label": label}
    for text, label in zip(words[:128].tolist(), labels[:128].tolist(), strict=True)
]

sizes = {
    "vocab_size": 257,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
model = BertForSequenceClassification(BertConfig(**sizes, num_labels=10, pad_token_id=None))  # or from_pretrained(...)
args = TrainingArguments(
    "runs/bert", num_train_epochs=200, learning_rate=0.01, per_device_train_batch_size=32, disable_tqdm=True
)
trainer = Trainer(model, args, train_dataset=data, callbacks=[GeneCallback(patience=3)])
trainer.train()
if trainer.state.global_step < trainer.state.max_steps:
    print(
        f"stopped early, after {trainer.state.epoch:.0f} epochs; the best is in {trainer.state.best_model_checkpoint}"
    )
