"""The class map: between the raw ids in label files and the indices that a network predicts."""

from collections.abc import Collection

import numpy as np

from lidarkd_edu.classes import SEMANTIC_KITTI, Classes

UNLABELED = -1
"""The index of a point with no class. Losses skip it, and its raw id is 0."""

NO_CLASS = {0, 1, 52, 99}
"""The raw ids that SemanticKITTI itself leaves out: unlabeled, outlier, and two kinds of other."""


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
