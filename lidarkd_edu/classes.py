"""The classes that a student tells apart: SemanticKITTI's 19, unless a config lists others."""

from typing import Annotated

from pydantic import AfterValidator, Field

from lidarkd_edu.support.settings import Settings

RawId = Annotated[int, Field(ge=1, le=0xFFFF)]


class SemanticClass(Settings):
    """One class that the student predicts."""

    name: str
    raw_ids: tuple[RawId, ...] = Field(min_length=1)
    """The ids that mean this class in a label file. Predictions use the first."""
    colour: str = Field(default="#808080", pattern=r"^#[0-9a-fA-F]{6}$")
    thing: bool = False
    """Whether it is a countable object, which augmentation may paste into other scans."""


SEMANTIC_KITTI: tuple[SemanticClass, ...] = (
    SemanticClass(name="car", raw_ids=(10, 252), colour="#6496f5", thing=True),
    SemanticClass(name="bicycle", raw_ids=(11,), colour="#64e6f5", thing=True),
    SemanticClass(name="motorcycle", raw_ids=(15,), colour="#1e3c96", thing=True),
    SemanticClass(name="truck", raw_ids=(18, 258), colour="#501eb4", thing=True),
    SemanticClass(
        name="other-vehicle", raw_ids=(20, 13, 16, 256, 257, 259), colour="#0000ff", thing=True
    ),
    SemanticClass(name="person", raw_ids=(30, 254), colour="#ff1e1e", thing=True),
    SemanticClass(name="bicyclist", raw_ids=(31, 253), colour="#ff28c8", thing=True),
    SemanticClass(name="motorcyclist", raw_ids=(32, 255), colour="#d8a878", thing=True),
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
    SemanticClass(name="traffic-sign", raw_ids=(81,), colour="#007878"),
)
"""In the dataset's own colours, except for the two that could not be told from others."""

DATASET_COLOURS = {"traffic-sign": "#ff0000", "motorcyclist": "#961e5a"}
AS_STORED_BEFORE = tuple(
    c.model_copy(update={"colour": DATASET_COLOURS.get(c.name, c.colour)}) for c in SEMANTIC_KITTI
)


def _migrated(classes: tuple[SemanticClass, ...]) -> tuple[SemanticClass, ...]:
    """Files of earlier releases hold the dataset's colours, and still mean SEMANTIC_KITTI."""
    return SEMANTIC_KITTI if classes == AS_STORED_BEFORE else classes


Classes = Annotated[tuple[SemanticClass, ...], AfterValidator(_migrated)]
