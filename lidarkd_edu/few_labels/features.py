"""A frozen image encoder that runs once for each photograph. Its features are kept on disk."""

import os
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from platformdirs import user_cache_path
from torch import Tensor, nn

from lidarkd_edu.branches.encoders import (
    IMAGENET,
    Geometry,
    MakeEncoder,
    feature_maps,
    timm_encoder,
)
from lidarkd_edu.config import FewLabelsConfig, ImageConfig
from lidarkd_edu.data.scan_files import read_image
from lidarkd_edu.runtime import Runtime
from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.support.files import whole_file
from lidarkd_edu.support.naming import details_of
from lidarkd_edu.support.terminal import progress_bar

MAX_PIXELS = 450_000
"""Larger photographs are shrunk, since attention's cost grows with the square of this."""


def cache_folder() -> Path:
    """Where features are kept: under LIDARKD_CACHE, or else in the user's cache folder."""
    root = os.environ.get("LIDARKD_CACHE") or user_cache_path("lidarkd_edu", appauthor=False)
    return Path(root).expanduser() / "features"


class Features:
    """`features(image)` is a map (h, w, C) that covers the photograph from edge to edge."""

    def __init__(
        self,
        config: FewLabelsConfig,
        runtime: Runtime,
        weights: Path | None = None,
        encoder: MakeEncoder | None = None,
    ) -> None:
        """`weights` is a file of the config's encoder. `encoder` is one of your own instead."""
        self.config, self.weights, self.own = config, weights, encoder
        self.device, self.dtype = runtime.device, runtime.backend(training=True).dtype
        self.folder, self.used = cache_folder(), set[Path]()

    def __call__(self, image: Path) -> Tensor:
        self.used.add(file := self._file(image))
        try:
            features = np.load(file)
            with suppress(OSError):
                file.touch()  # Those that were used longest ago are the first to go.
        except (OSError, ValueError, EOFError):  # Not made yet, or damaged since.
            features = self._encode(image)
            self._store(file, features)
        return torch.from_numpy(features).float()

    def make(self, images: list[Path], quiet: bool) -> None:
        """Encode those of the photographs that have not been."""
        new = [image for image in images if not self._file(image).exists()]
        with progress_bar("Encoding", quiet or not new) as show:
            for done, image in enumerate(new, start=1):
                self(image)
                show(done / len(new), f"photograph {done} of {len(new)}, once only")
        self.__dict__.pop("_encoder", None)  # Training has better uses for its memory.

    def trim(self) -> None:
        """Delete the features that were used longest ago, until the rest are within the limit."""
        with suppress(OSError):  # Another run may be trimming too.
            files = [(file.stat(), file) for file in self.folder.glob("*.features.npy")]
            excess = sum(stat.st_size for stat, _ in files) - self.config.cache_gb * 1e9
            for stat, file in sorted(files, key=lambda f: (f[1] in self.used, f[0].st_mtime)):
                if excess > 0:
                    file.unlink()
                    excess -= stat.st_size

    def _file(self, image: Path) -> Path:
        return self.folder / f"{sha256(self._key + image.read_bytes()).hexdigest()}.features.npy"

    def _store(self, file: Path, features: np.ndarray) -> None:
        try:
            with whole_file(file) as stream:
                np.save(stream, features)
        except OSError as error:
            raise LidarKDError(
                f"{self.folder} cannot take the photographs' features: {error.strerror}. "
                "Free some space, or set LIDARKD_CACHE to another folder."
            ) from None

    @cached_property
    def _key(self) -> bytes:
        """All that decides the features, beside the photograph."""
        key = sha256(f"{MAX_PIXELS} {self.config.encoder}".encode())
        if self.own:
            key.update(details_of(self.own).encode())
            # Its code cannot be hashed, so what it makes of a fixed picture stands for that.
            noise = torch.rand(3, 224, 224, generator=torch.Generator().manual_seed(0))
            key.update(self._run(noise).tobytes())
        elif self.weights:
            key.update(self.weights.read_bytes())
        return key.digest()

    @cached_property
    def _encoder(self) -> tuple[nn.Module, Geometry]:
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            encoder = self.own() if self.own else self._from_timm()
        geometry = Geometry.of(encoder)
        return encoder.eval().to(self.device), geometry

    def _from_timm(self) -> nn.Module:
        name, weights = self.config.encoder, str(self.weights) if self.weights else None
        try:
            return timm_encoder(ImageConfig(encoder=name, weights=weights, stem_stride=2))
        except LidarKDError as error:
            if self.weights or not error.__cause__:
                raise LidarKDError(str(error).replace("image.enc", "few_labels.enc")) from None
            raise LidarKDError(
                f"The camera teacher needs the weights of timm/{name}, and huggingface.co did not "
                "give them. Connect once, or run `lidarkd download --encoder --out DATA` on a "
                f"machine that can and copy {name}.safetensors beside sequences/. "
                "To train on LiDAR alone, give --teachers self."
            ) from None

    def _encode(self, image: Path) -> np.ndarray:
        return self._run(torch.from_numpy(read_image(image)).permute(2, 0, 1) / 255)

    @torch.no_grad()
    def _run(self, rgb: Tensor) -> np.ndarray:
        """(3, H, W) in [0, 1] -> the encoder's last map (h, w, C), in float16."""
        encoder, geometry = self._encoder
        colours = IMAGENET | getattr(encoder, "pretrained_cfg", {})
        mean, std = (torch.tensor(colours[name])[:, None, None] for name in ("mean", "std"))
        zoom, cell = min((MAX_PIXELS / rgb[0].numel()) ** 0.5, 1), geometry.strides[-1]
        size = geometry.fixed_size or [max(int(n * zoom / cell), 1) * cell for n in rgb.shape[1:]]
        x = F.interpolate(((rgb - mean) / std)[None], size, mode="bilinear", antialias=True)
        with torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16):
            last = feature_maps(encoder, x.to(self.device))[-1][0].float()
        # A ViT's last norm, which timm leaves out of its maps. It also brings any map into range.
        return F.layer_norm(last, last.shape[2:]).half().contiguous().cpu().numpy()
