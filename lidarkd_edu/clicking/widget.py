"""The widget: it passes clicks from the browser to a file, and pictures and guesses back."""

from concurrent.futures import Future, ThreadPoolExecutor
from io import BytesIO
from pathlib import Path
from typing import Any

from PIL import Image

from lidarkd_edu.branches.encoders import MakeEncoder
from lidarkd_edu.clicking.guessing import NO_GUESS, Guesser
from lidarkd_edu.clicking.sheet import Sheet
from lidarkd_edu.config import Config, load_config
from lidarkd_edu.data.formats.labelme import Shape
from lidarkd_edu.data.tree import require_frames
from lidarkd_edu.few_labels.features import Features
from lidarkd_edu.runtime import Runtime, choose_device
from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.support.terminal import counted
from lidarkd_edu.training.setup import local_weights

try:
    from anywidget import AnyWidget
    from traitlets import Bool, Dict, Int, List, Unicode
except ModuleNotFoundError as error:
    raise LidarKDError(
        f"Clicking in JupyterLab needs the package {error.name}. In the folder of lidarkd_edu's "
        'clone, run: pip install -e ".[course]". Then start JupyterLab again.'
    ) from None


class Clicker(AnyWidget):
    """Click on a tree's photographs in JupyterLab. Each click is saved as labelme's JSON."""

    _esm = Path(__file__).with_name("widget.js").read_text(encoding="utf-8")
    _css = Path(__file__).with_name("widget.css").read_text(encoding="utf-8")

    classes: Any = List().tag(sync=True)
    photo: Any = Dict().tag(sync=True)
    """The open photograph: its number, name, size, JPEG, and the pixels of its points."""
    shapes: Any = List().tag(sync=True)
    guess: Any = Dict().tag(sync=True)
    """The teacher's places and classes for that photograph, if it has any."""
    undoable = Int().tag(sync=True)
    problem = Unicode().tag(sync=True)
    """Why the last request was not carried out."""
    status = Unicode("Waiting for Python. If this stays, run the cell.").tag(sync=True)
    busy = Bool().tag(sync=True)

    def __init__(
        self,
        data: Path | str,
        config: Config | Path | str | None = None,
        *,
        encoder: MakeEncoder | None = None,
        device: str | None = None,
    ) -> None:
        """`config` has the classes, and may be a YAML file. The keywords are those of `train`."""
        config = config if isinstance(config, Config) else load_config(file=config)
        frames = [f for f in require_frames(Path(data), None, False) if f.image.exists()]
        if not frames:
            raise LidarKDError(f"{data} has no photographs. Import a recording with a camera.")
        weights = local_weights(Path(data), config.few_labels.encoder)
        features = Features(config.few_labels, Runtime(choose_device(device)), weights, encoder)
        self._frames, self._guesser = frames, Guesser(frames, config, features)
        self._clicks: list[tuple[int, Shape]] = []
        # The teacher has a thread of its own, so that no click waits for it to be saved.
        self._teacher, self._requests = ThreadPoolExecutor(1), 0
        super().__init__(classes=[{"name": c.name, "colour": c.colour} for c in config.classes])
        self._open(0)
        self.on_msg(lambda _, request, __: self.handle(**request))

    def __repr__(self) -> str:
        return f"Clicker of {counted(len(self._frames), 'photograph')}. It needs JupyterLab."

    def handle(self, action: str, number: int = 0, **click: Any) -> Future[None]:
        """Do what the browser asks: "open" or "click" on the photograph `number`, or "undo".

        Returns the future of the guess that follows.
        """
        try:
            self.problem = ""
            if action == "undo" and self._clicks:
                self._open(self._clicks[-1][0])
                self._sheet.remove(self._clicks[-1][1])
                self._clicks.pop()
            elif action != "undo":
                self._open(number)
            if action == "click":
                self._clicks.append((number, self._sheet.add(**click)))
            self.undoable = len(self._clicks)
            self.shapes = [shape.model_dump() for shape in self._sheet.marks().shapes]
        except (LidarKDError, OSError) as error:
            self.problem = str(error)
        self._requests += 1
        self.busy = True
        return self._teacher.submit(self._show_guess, self._requests, self.photo["number"])

    def _open(self, number: int) -> None:
        if self.photo.get("number") == number:
            return
        self._sheet = sheet = Sheet(frame := self._frames[number])
        Image.fromarray(sheet.shot.image).save(jpeg := BytesIO(), "jpeg", quality=90)
        with self.hold_sync():
            self.shapes, self.guess = [], {}
            self.photo = {
                "number": number,
                "count": len(self._frames),
                "name": f"{frame.sequence.name}/{frame.image.name}",
                "size": sheet.visible.size,
                "jpeg": jpeg.getvalue(),
                "pixels": (sheet.visible.pixels + 0.5).astype("<f4").tobytes(),
            }

    def _show_guess(self, request: int, number: int) -> None:
        if request != self._requests:  # Quick clicks share one fit.
            return
        guess: dict[str, bytes] = {}
        try:
            places, best = self._guesser(self._frames[number], self._tell)
            pixels = places.numpy() * self.photo["size"][::-1]
            guess = {
                "pixels": pixels.astype("<f4").tobytes(),
                "classes": best.astype("<u2").tobytes(),
            }
            status = "The colours are the teacher's guess. Click where it is wrong, or has none."
        except LidarKDError as error:
            status = str(error)
        except Exception as error:  # A thread's traceback would reach nobody.
            status = f"{NO_GUESS} {error!r}"
        if number == self.photo["number"]:
            self.guess, self.status = guess, status
        self.busy = request != self._requests

    def _tell(self, status: str) -> None:
        self.status = status
