"""Gene in other libraries' loops.

The adapters for searches pass their options on to `gene_score`, and get the direction right. The callbacks for
Lightning and for Hugging Face's Trainer follow a training that the framework runs.
"""
