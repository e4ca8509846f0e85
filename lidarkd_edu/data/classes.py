"""The class map: between the raw ids in label files and the indices that a network predicts."""

from collections.abc import Collection
from typing import Annotated

import numpy as np
from pydantic import Field

from lidarkd_edu.section import Section

UNLABELED = -1
"""The index of a point with no class. Losses skip it, and its raw id is 0."""

NO_CLASS = {0, 1, 52, 99}
"""The raw ids that SemanticKITTI itself leaves out: unlabeled, outlier, and two kinds of other."""

RawId = Annotated[int, Field(ge=1, le=0xFFFF)]


class SemanticClass(Section):
    """One class that the student predicts."""

    name: str
    raw_ids: tuple[RawId, ...] = Field(min_length=1)
    """The ids that mean this class in a label file. Predictions use the first."""
    colour: str = Field(default="#808080", pattern=r"^#[0-9a-fA-F]{6}$")
    thing: bool = False
    """Whether it is a countable object, which augmentation may paste into other scans."""


Classes = tuple[SemanticClass, ...]

SEMANTIC_KITTI: Classes = (
    SemanticClass(name="car", raw_ids=(10, 252), colour="#6496f5", thing=True),
    SemanticClass(name="bicycle", raw_ids=(11,), colour="#64e6f5", thing=True),
    SemanticClass(name="motorcycle", raw_ids=(15,), colour="#1e3c96", thing=True),
    SemanticClass(name="truck", raw_ids=(18, 258), colour="#501eb4", thing=True),
    SemanticClass(
        name="other-vehicle", raw_ids=(20, 13, 16, 256, 257, 259), colour="#0000ff", thing=True
    ),
    SemanticClass(name="person", raw_ids=(30, 254), colour="#ff1e1e", thing=True),
    SemanticClass(name="bicyclist", raw_ids=(31, 253), colour="#ff28c8", thing=True),
    SemanticClass(name="motorcyclist", raw_ids=(32, 255), colour="#961e5a", thing=True),
    SemanticClass(name="road", raw_ids=(40, 60), colour="#ff00ff"),
    SemanticClass(name="parking", raw_ids=(44,), colour="#ff96ff"),
    SemanticClass(name="sidewalk", raw_ids=(48,), colour="#4b004b"),
    SemanticClass(name="other-ground", raw_ids=(49,), colour="#af004b"),
    SemanticClass(name="building", raw_ids=(50,), colour="#ffc800"),
    SemanticClass(name="fence", raw_ids=(51,), colour="#ff7832"),
    SemanticClass(name="vegetation", raw_ids=(70,), colour="#00af00"),
    SemanticClass(name="trunk", raw_ids=(71,), colour="#873c00"),
    SemanticClass(name="terrain", raw_ids=(72,), colour="#96f050"),
    SemanticClass(name="pole", raw_ids=(80,), colour="#fff096"),
    SemanticClass(name="traffic-sign", raw_ids=(81,), colour="#ff0000"),
)


def to_indices(raw: np.ndarray, classes: Classes = SEMANTIC_KITTI) -> np.ndarray:
    """Turn a label file's values (N,) into class indices (N,). Unlisted ids become UNLABELED."""
    table = np.full(0x10000, UNLABELED, dtype=np.int64)
    for index, semantic_class in enumerate(classes):
        table[list(semantic_class.raw_ids)] = index
    return table[raw.astype(np.uint16)]  # The upper 16 bits number the instance.


def unmapped_ids(raw: np.ndarray, indices: np.ndarray, classes: Classes) -> set[int]:
    """Return the raw ids that became UNLABELED in `indices`, and that a user may have forgotten."""
    found = set(np.unique(raw[indices == UNLABELED].astype(np.uint16)).tolist())
    return found - (NO_CLASS if classes == SEMANTIC_KITTI else {0})


def describe_unmapped(ids: Collection[int]) -> str:
    shown = ", ".join(map(str, sorted(ids)[:20])) + ", ..." * (len(ids) > 20)
    return f"No class has the raw ids {shown}, so their points count as unlabeled."


def to_raw_ids(indices: np.ndarray, classes: Classes = SEMANTIC_KITTI) -> np.ndarray:
    """Turn class indices (N,) into raw ids (N,), as uint32."""
    # UNLABELED is -1, so it reads the final 0.
    return np.array([c.raw_ids[0] for c in classes] + [0], dtype=np.uint32)[indices]
