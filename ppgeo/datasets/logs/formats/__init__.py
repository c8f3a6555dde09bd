"""One module for each format of driving log."""
