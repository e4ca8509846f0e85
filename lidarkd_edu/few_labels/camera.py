"""The camera teacher: a linear head on frozen image features, fitted before the student starts."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from lidarkd_edu.config import Config
from lidarkd_edu.data.clicks import spread_clicks
from lidarkd_edu.data.sample import Sample
from lidarkd_edu.few_labels.features import Features
from lidarkd_edu.few_labels.head import LinearHead, fit_head
from lidarkd_edu.few_labels.view import View

CLICK_RADIUS = 0.15
"""Metres. A click's neighbours give the head more examples, but wider ones cross borders."""
EXAMPLES, POOL = 500, 20_000
"""About the most labelled points of each class, and unlabelled ones, that the head is fitted to."""
LIDAR_WEIGHT = 2.0
"""Of each LiDAR feature against each image feature, since there are ten times fewer."""


@dataclass(frozen=True)
class Sight:
    """A scan with its photograph."""

    sample: Sample
    view: View
    image: Path

    @classmethod
    def of(cls, sample: Sample, image: Path, config: Config) -> Self:
        """Note which points the photograph shows, and let go of the photograph itself."""
        bare = Sample.without_camera(sample.points, sample.labels)
        return cls(bare, View.of(sample, config), image)


@dataclass(frozen=True)
class CameraTeacher:
    """Gives log P_r for the points that a photograph shows."""

    features: Features
    head: LinearHead
    knows: Tensor
    """(K,): the classes of which it has seen a label."""

    @classmethod
    def fit(
        cls, sights: list[Sight], features: Features, n_classes: int, pool_size: int = POOL
    ) -> Self | None:
        """Fit the head to whatever labels the photographs show. With none, there is no teacher."""
        clicks = sum(int((s.sample.labels[s.view.seen] >= 0).sum()) for s in sights)
        if not clicks:
            return None
        labels = [
            spread_clicks(s.sample.points[:, :3], s.sample.labels, CLICK_RADIUS)[s.view.seen]
            for s in sights
        ]
        most = max(EXAMPLES // sum((y >= 0).any() for y in labels), 12)
        pooled = min(pool_size // len(sights) + 1, 1000)  # More of one photograph only repeats it.
        rng, examples, classes, pools = np.random.default_rng(0), [], [], []
        for sight, y in zip(sights, labels, strict=True):
            feature_map, shuffled = features(sight.image), rng.permutation(len(y))
            rows = np.concatenate([shuffled[y[shuffled] == c][:most] for c in range(n_classes)])
            examples.append(sight.view.features(feature_map, rows))
            classes.append(torch.from_numpy(y[rows]))
            pools.append(sight.view.features(feature_map, shuffled[:pooled]))
        X, pool = torch.cat(examples), torch.cat(pools)

        mean, scale = pool.mean(0), 1 / pool.std(0, correction=0).clamp(min=1e-2)
        scale[-sights[0].view.F_v.shape[1] :] *= LIDAR_WEIGHT
        X, pool = (X - mean) * scale, (pool - mean) * scale
        head = fit_head(X, G := torch.cat(classes), pool, n_classes, clicks)
        W = head.W * scale[:, None]  # The same head, for features as they come.
        return cls(features, LinearHead(W, head.b - mean @ W), G.bincount(minlength=n_classes) > 0)

    def __call__(self, sight: Sight) -> Tensor:
        """(M, K). A linear head commutes with interpolation, so it is applied to the small map."""
        feature_map = self.features(sight.image)
        W_r, W_v = self.head.W.tensor_split([feature_map.shape[2]])
        logits = sight.view.read(feature_map @ W_r) + sight.view.F_v.float() @ W_v + self.head.b
        return logits.log_softmax(1)
