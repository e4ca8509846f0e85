"""The choices that the command line and the library share. Importing them is instant."""

from typing import Literal

Preset = Literal["tiny", "laptop", "gpu-small", "paper"]
Teachers = Literal["both", "image", "sequence", "none", "camera", "self", "auto"]
Split = Literal["train", "valid", "test"]
Engine = Literal["auto", "torch", "triton", "spconv"]
Segments = Literal["torch", "torch-scatter"]
Precision = Literal["auto", "float32", "bfloat16", "float16"]
