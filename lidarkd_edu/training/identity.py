"""What makes a run the run that it is, so that resuming cannot quietly turn it into another."""

from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from typing import Any

from lidarkd_edu.config import Config
from lidarkd_edu.data.dataset import TrainingBatches
from lidarkd_edu.data.tree import Frame, sequence_numbers, spread
from lidarkd_edu.support.choices import Teachers
from lidarkd_edu.support.naming import details_of, name_of
from lidarkd_edu.training.parts import USED_WITH, Parts
from lidarkd_edu.training.scans import Scans

FREE = {
    "image": {"weights"},
    "few_labels": {"cache_gb"},
    "train": {
        "unlabelled",
        "validate_on",
        "workers",
        "cached_scans",
        "save_minutes",
        "max_skips",
        "batch_size",
        "accumulate",
    },
}
"""Settings that may change. The last two may only if the scans in a step stay as many."""
PATHS = {"image": {"weights"}, "train": {"init", "unlabelled"}}
OWN, NOT_GIVEN = "your own `{}`", "not given"


def identify(config: Config, scans: Scans, n_processes: int, parts: Parts) -> dict[str, Any]:
    """Describe a run. No path counts, so the run and the data may move."""
    return {
        "config": config.model_dump(mode="json"),
        "the training data": fingerprint(scans.with_label_files),
        "the unlabelled data": fingerprint(scans.unlabelled * config.uses_tutor, labelled=False),
        "batch_size x accumulate x processes": config.train.scans_per_step(n_processes),
        **describe_parts(parts, config.teachers),
    }


def describe_parts(
    parts: Parts, teachers: Teachers, only: Iterable[str] = tuple(USED_WITH)
) -> dict[str, str]:
    """Describe the caller's own parts, among those that a run with these `teachers` can use."""
    given, usable = parts.given(), [name for name in only if teachers in USED_WITH[name]]
    names = {OWN.format(n): name_of(given[n]) if n in given else NOT_GIVEN for n in usable}
    return names | {
        f"{OWN.format(n)}, in full,": details_of(given[n]) for n in usable if n in given
    }


def fingerprint(frames: list[Frame], labelled: bool = True) -> str:
    """Describe frames by all their names and sizes, and by the labels of some."""
    listing = [(f.sequence.name, f.scan.name, f.scan.stat().st_size) for f in frames]
    digest = sha256(ascii(listing).encode())
    for frame in spread(frames, 64 * labelled):
        for file in filter(Path.exists, dict.fromkeys([frame.labels, frame.point_labels])):
            digest.update(file.read_bytes())
    return f"{len(frames)} scans (fingerprint {digest.hexdigest()[:8]})"


def history(batches: TrainingBatches, steps: int, inherited: list[int]) -> dict[str, Any]:
    """What a student's file says about its training. Students are shared, so it holds no path.

    `inherited` are the sequences of the student that it started from.
    """
    config = batches.config
    return {
        "steps": steps,
        "seed": config.train.seed,
        "sequences": sorted({*sequence_numbers(batches.frames), *inherited}),
        "scans": len(batches.frames),
        "fine_tuned": config.train.init is not None,
        "config": config.model_dump(mode="json", exclude=PATHS),
    }


def differences(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """Name each thing that both identities describe, and that has changed."""
    old, new = _flatten(before), _flatten(now)
    if "the training data" in old:  # A checkpoint from before a part existed was made without it.
        old = {OWN.format(name): NOT_GIVEN for name in USED_WITH} | old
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
