"""The names of the heads and of the depth fusions that a policy can have. docs/policies.md describes each."""

from typing import Literal

HeadName = Literal["mlp", "lstm", "ltc", "cfc", "lrc"]
"""The heads that can be fine-tuned on labels. A head is the network that turns image features into commands."""
FusionName = Literal["none", "early", "late", "dcn", "zacn"]
"""The ways to combine a depth image with the camera's image."""
