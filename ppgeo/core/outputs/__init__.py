"""How every command writes its output without losing data.

A command names its output and its inputs to `output_file` or `output_folder`. These refuse an output that would harm an
input, keep other processes out, and let new output be built beside the old, which is replaced only at the end.
"""
