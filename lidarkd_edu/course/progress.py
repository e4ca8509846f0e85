"""Training inside a lesson's cell: a sign of life, and no pretence that a stopped run finished."""

from collections.abc import Callable, Iterator

from torch import nn

from lidarkd_edu.support.errors import LidarKDError


class Training:
    """Trains a model by `fit(model, steps)`, which yields the loss of each step."""

    def __init__(
        self, name: str, model: nn.Module, fit: Callable[..., Iterator[float]], steps: int
    ) -> None:
        self.name, self.steps, self._model = name, steps, model
        self._pending, self._losses = fit(model, steps), list[float]()

    def run(self) -> None:
        """Take the steps, and show how far they have come."""
        try:
            for loss in self._pending:
                self._losses.append(loss)
                print(
                    f"\r{self.name}: step {len(self._losses)} of {self.steps}", end="", flush=True
                )
        except KeyboardInterrupt:
            raise self._unfinished() from None
        finally:
            print()

    @property
    def model(self) -> nn.Module:
        """The trained model."""
        self._require_finished()
        return self._model

    @property
    def losses(self) -> list[float]:
        self._require_finished()
        return self._losses

    def _require_finished(self) -> None:
        if len(self._losses) < self.steps:
            raise self._unfinished()

    def _unfinished(self) -> LidarKDError:
        return LidarKDError(
            f"Training of the {self.name} stopped at step {len(self._losses)} of {self.steps}. "
            "Run its cell again, and let it finish."
        )
