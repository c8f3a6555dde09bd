"""Fine-tuning: trains a steering policy on labelled drives, starting from a pretrained encoder."""
