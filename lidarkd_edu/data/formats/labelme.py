"""The JSON that labelme saves beside a photograph: points and areas, each named by a class."""

import json
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.support.files import write_whole

CORNERS = {"point": 1, "rectangle": 2, "circle": 2, "polygon": 3}
"""The fewest points of each kind of shape. A circle's are its centre and one on its rim."""

Coordinate = Annotated[float, Field(ge=-1e5, le=1e5)]


class Shape(BaseModel, extra="allow", coerce_numbers_to_str=True):
    """One mark. Keys that mean nothing here are kept, for whoever saves the file again."""

    label: str
    points: list[tuple[Coordinate, Coordinate]]
    """Column and row, in pixels."""
    shape_type: str = "polygon"


class Marks(BaseModel, extra="allow"):
    """All that was marked on one photograph. The names are labelme's."""

    shapes: list[Shape]
    imageWidth: int | None = None
    imageHeight: int | None = None


def read_marks(path: Path) -> Marks:
    """Read a file, and make sure that each of its shapes can be used."""
    try:
        marks = Marks.model_validate(json.loads(path.read_bytes()))
    except ValueError as error:
        cause = str(error)
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            cause = f"{'.'.join(map(str, first['loc'])) or 'all of it'}: {first['msg']}"
        raise LidarKDError(
            f"{path} is not labelme's JSON ({cause}). Save it again with labelme, or remove it."
        ) from None
    for number, shape in enumerate(marks.shapes, start=1):
        if len(shape.points) < CORNERS.get(shape.shape_type, float("inf")):
            raise LidarKDError(
                f"{path}: shape {number}, '{shape.label}', is a '{shape.shape_type}' that cannot "
                "be used. Draw it as a point, a rectangle, a circle or a closed polygon."
            )
    return marks


def write_marks(path: Path, marks: Marks, image: Path) -> None:
    """Save the marks of the photograph `image`, which lies beside `path`, as labelme would."""
    required: dict[str, object] = {
        "version": "5.0.0",
        "flags": {},
        "imagePath": image.name,
        "imageData": None,
    }
    content = required | marks.model_dump(exclude_unset=True)
    write_whole(path, json.dumps(content, indent=2).encode())
