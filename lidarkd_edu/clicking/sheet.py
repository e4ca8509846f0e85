"""One photograph that is being marked: what lies under a click, and the file that keeps it."""

from lidarkd_edu.data.camera import Shot
from lidarkd_edu.data.formats.labelme import Marks, Shape, read_marks, write_marks
from lidarkd_edu.data.marks import VisiblePoints
from lidarkd_edu.data.tree import Frame
from lidarkd_edu.support.errors import LidarKDError


class Sheet:
    """The file is read anew for each change, since labelme may have saved it meanwhile."""

    def __init__(self, frame: Frame) -> None:
        self.frame, self.shot = frame, Shot.read(frame)
        self.visible = VisiblePoints.of(frame, self.shot.xyz, *self.shot.image.shape[:2])

    def marks(self) -> Marks:
        if self.frame.marks.exists():
            return read_marks(self.frame.marks)
        width, height = self.visible.size
        return Marks(shapes=[], imageWidth=width, imageHeight=height)

    def add(self, name: str, column: float, row: float) -> Shape:
        """Save a click of the class `name`, unless it would label nothing."""
        click = Shape(label=name, points=[(column, row)], shape_type="point")
        if not len(self.visible.under(click)):
            raise LidarKDError("No LiDAR point is there, so nothing was saved. Click on a dot.")
        marks = self.marks()
        marks.shapes.append(click)
        write_marks(self.frame.marks, marks, self.frame.image)
        return click

    def remove(self, click: Shape) -> None:
        """Take a click back. If it was moved or renamed since, it is somebody's work, and stays."""
        marks = self.marks()
        for i, shape in reversed(list(enumerate(marks.shapes))):
            if (shape.label, shape.points) == (click.label, click.points):
                del marks.shapes[i]
                write_marks(self.frame.marks, marks, self.frame.image)
                return
