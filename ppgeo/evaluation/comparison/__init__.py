"""The `compare` command, which answers: did pretraining help?

A "study" is its output folder. Each encoder, and baselines of the same architecture, are fine-tuned with every
combination of freezing mode, label fraction, head, depth fusion and seed. Each such run is scored on test frames that
none was trained on. Running the command again adds the runs that the study lacks.
"""
