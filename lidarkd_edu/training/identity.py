"""What makes a run the run that it is, so that resuming cannot quietly turn it into another."""

from hashlib import sha256
from typing import Any

from lidarkd_edu.config import Config
from lidarkd_edu.data.dataset import TrainingBatches
from lidarkd_edu.data.tree import Frame, spread

FREE = {
    "image": {"weights"},
    "train": {"workers", "cached_scans", "save_minutes", "max_skips", "batch_size", "accumulate"},
}
"""Settings that may change. The last two may only if the scans in a step stay as many."""


def identify(
    config: Config, frames: list[Frame], n_processes: int, parts: dict[str, Any]
) -> dict[str, Any]:
    """Describe a run. No path counts, so the run and the data may move."""
    return {
        "config": config.model_dump(mode="json"),
        "the training data": fingerprint(frames),
        "batch_size x accumulate x processes": config.train.scans_per_step(n_processes),
        **{f"your own `{name}`": _name(part) for name, part in parts.items()},
    }


def fingerprint(frames: list[Frame]) -> str:
    """Describe labelled frames by all their names and sizes, and by the labels of some."""
    listing = [(f.sequence.name, f.scan.name, f.scan.stat().st_size) for f in frames]
    digest = sha256(ascii(listing).encode())
    for frame in spread(frames, 64):
        digest.update(frame.labels.read_bytes())
    return f"{len(frames)} scans (fingerprint {digest.hexdigest()[:8]})"


def history(batches: TrainingBatches, steps: int) -> dict[str, Any]:
    """What a student's file says about its training. Students are shared, so it holds no path."""
    config = batches.config
    return {
        "steps": steps,
        "seed": config.train.seed,
        "sequences": sorted({int(frame.sequence.name) for frame in batches.frames}),
        "scans": len(batches.frames),
        "fine_tuned": config.train.init is not None,
        "config": config.model_dump(mode="json", exclude={"image": {"weights"}, "train": {"init"}}),
    }


def differences(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """Name each thing that both identities describe, and that has changed."""
    old, new = _flatten(before), _flatten(now)
    return [
        "the classes differ" if key == "classes" else f"{key} was {old[key]}, and is now {new[key]}"
        for key in old
        if key in new and old[key] != new[key]
    ]


def _flatten(identity: dict[str, Any]) -> dict[str, Any]:
    # Validating gives settings that a later release added their defaults.
    flat = dict(identity)
    config = Config.model_validate(flat.pop("config")).model_dump(mode="json", exclude=FREE)
    for section, value in config.items():
        if isinstance(value, dict):
            flat |= {f"{section}.{key}": setting for key, setting in value.items()}
        else:
            flat[section] = value
    return flat


def _name(part: Any) -> str:
    if part is None:
        return "not given"
    if isinstance(part, list | tuple):
        return ", ".join(map(_name, part))
    return getattr(part, "__name__", type(part).__name__)
