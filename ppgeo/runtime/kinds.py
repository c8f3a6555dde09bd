"""The kinds of head and of depth fusion that a policy can have."""

from typing import Literal

HeadName = Literal["mlp", "lstm", "ltc", "cfc", "lrc"]
FusionName = Literal["none", "early", "late", "dcn", "zacn"]
