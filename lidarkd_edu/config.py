"""Typed settings. The defaults are the paper's networks; `configs/` holds the presets."""

from math import ceil, pi
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from lidarkd_edu.classes import SEMANTIC_KITTI, Classes
from lidarkd_edu.support.choices import Preset, Teachers
from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.support.settings import Settings, merge, read_yaml

CONFIGS = Path(__file__).parent / "configs"
AS_WRITTEN = CONFIGS / "as_written.yaml"
RESNET = "resnet34.a1_in1k"
"""The paper's image encoder, by its name in timm."""
DINOV2 = "vit_base_patch14_dinov2.lvd142m"

LENGTHS = ("steps", "minutes", "epochs")

Fraction = Annotated[float, Field(ge=0, le=1)]
Side = Annotated[int, Field(ge=2, le=2**16)]
Counts = tuple[PositiveInt, ...]


class PreparationConfig(Settings):
    sensor_height: float = 1.73
    """Every scan is moved so that its ground lies this far below the origin, as KITTI's does."""
    ground_radius: PositiveFloat = 24.0
    """The ground is fitted within this many metres of the sensor."""


class GridConfig(Settings):
    """The cylindrical grid. Its axes are (ρ, φ, z)."""

    lo: tuple[float, float, float] = (0.0, -pi, -4.0)
    hi: tuple[float, float, float] = (50.0, pi, 2.0)
    size: tuple[Side, Side, Side] = (480, 360, 32)

    @model_validator(mode="after")
    def _has_volume(self) -> Self:
        if any(lo >= hi for lo, hi in zip(self.lo, self.hi, strict=True)):
            raise ValueError("each value of hi must be above that of lo")
        return self


class StudentConfig(Settings):
    grid: GridConfig = GridConfig()
    features: Literal["point-network", "statistics"] = "point-network"
    blocks: Literal["cylinder3d", "residual"] = "cylinder3d"
    widths: Counts = Field(default=(32, 64, 128, 256, 512), min_length=2, max_length=8)
    """Channels at each level, finest first."""
    depth: PositiveInt = 1
    """Residual blocks at each level, on the way down and again on the way up."""


class ImageConfig(Settings):
    encoder: str = RESNET
    """Any model of timm, such as "vit_small_patch14_dinov2.lvd142m"."""
    pretrained: bool = True
    """If false, it starts at random. The ResNet then has the `widths` and `depths` below."""
    widths: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] = (64, 128, 256, 512)
    depths: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] = (3, 4, 6, 3)
    weights: Annotated[str, Field(pattern=r"\.safetensors$")] | None = None
    """A file of those weights. Unset, they come from the data's folder if there, else online."""
    frozen: bool = False
    """Train the decoder only. Images are then not augmented, and their features are kept."""
    stem_stride: Literal[1, 2] = 1
    """ResNet's own is 2. With 1 the features are twice as fine, at four times the cost."""
    decoder_width: PositiveInt = 64
    crop: tuple[PositiveInt, PositiveInt] = (320, 480)
    """Height and width of the part of an image that an unfrozen encoder sees."""


class SequenceConfig(Settings):
    grid_size: PositiveFloat = 0.05
    """Metres. One point of each cell becomes a token, and patches hold `patch_size` tokens."""
    patch_size: PositiveInt = 1024
    pooling: Literal["grid", "dynamic", "dynamic-range"] = "dynamic"
    """GridPool, D-GridPool, or D-GridPool with spacing divided by range."""
    widths: Counts = Field(default=(32, 64, 128, 256, 512), min_length=2)
    depths: Counts = (2, 2, 2, 6, 2)
    decoder_widths: Counts = (64, 64, 128, 256)
    decoder_depths: Counts = (2, 2, 2, 2)
    head_width: PositiveInt = 16
    """Channels for each attention head."""
    stem_kernel: Literal[1, 3, 5] = 5
    drop_path: float = Field(default=0.3, ge=0, lt=1)
    """The chance that a token skips a layer in training, at the deepest block."""

    @model_validator(mode="after")
    def _stages_match(self) -> Self:
        n = len(self.widths)
        if (len(self.depths), len(self.decoder_widths), len(self.decoder_depths)) != (
            n,
            n - 1,
            n - 1,
        ):
            raise ValueError(f"{n} widths need {n} depths, and {n - 1} of each for the decoder")
        if any(width % self.head_width for width in self.widths + self.decoder_widths):
            raise ValueError("every width must be a multiple of head_width")
        return self


class FusionConfig(Settings):
    width: PositiveInt = 64
    heads: PositiveInt = 4
    patch_size: PositiveInt = 1024
    scales: int = Field(default=1, ge=1, le=4)
    """At how many resolutions to fuse and distil. One gives the paper's equations."""
    shortcut: bool = False
    """Add F_v to a teacher's own features before fusion. Attention alone cannot tell which of a
    patch's F_v belongs to the point that asks, so a small teacher stays far behind its student."""
    max_scans: PositiveInt | None = None
    """To save time, teachers see only this many scans of a batch: those most in camera view."""
    max_points: PositiveInt | None = None
    """And of those scans, only this many random points."""

    @model_validator(mode="after")
    def _heads_divide(self) -> Self:
        if self.width % self.heads:
            raise ValueError("width must be a multiple of heads")
        return self


class FewLabelsConfig(Settings):
    """For scans with few labels or none, and for their teachers: `camera` and `self`."""

    click_radius: NonNegativeFloat = 0.25
    """Metres. A click labels the points this near, if under 1% of its scan has labels."""
    simulated_scans: NonNegativeInt = 48
    simulated_share: Fraction = 0.35
    paste: NonNegativeInt = 8
    """If most points have no label, these replace the augmentation's own, unless those are 0.
    A camera teacher needs half that share, and half as many pasted objects."""
    encoder: str = DINOV2
    """The camera teacher's frozen encoder: any model of timm."""
    max_scans: int = Field(default=256, ge=2)
    """A teacher reads at most so many scans. They stay in memory, at up to 10 MB each."""
    cache_gb: NonNegativeFloat = 2.0
    """The encoder's features are kept on disk up to this size, at 3.5 MB for a photograph."""


class LossConfig(Settings):
    lambda_v: NonNegativeFloat = 1.0
    lambda_r: NonNegativeFloat = 1.0
    lambda_s: NonNegativeFloat = 1.0
    lambda_fused: NonNegativeFloat = 1.0
    """The weights of the supervised loss of the student, image, sequence and fused heads."""
    lambda_coarse: NonNegativeFloat | None = None
    """Of the student's heads at coarser scales, which are never deployed. Unset, `lambda_v`."""
    alpha: NonNegativeFloat = 0.05
    """The weight of distillation. With 0, the teachers train but do not teach."""
    beta: NonNegativeFloat = 1.0
    """The weight of a `feature_loss`, if `train` is given one."""
    temperature: PositiveFloat = 1.0
    """Above 1, it softens both sides of each KL term."""
    kl: Literal["forward", "reverse"] = "forward"
    """Forward is KL(teacher ‖ student). Reverse is the paper's KL(student ‖ teacher)."""
    distill_fused: bool = True
    """Whether the fused head teaches too."""
    lovasz: NonNegativeFloat = 1.0
    """The weight of Lovász-softmax beside each head's cross-entropy."""
    class_weight_power: NonNegativeFloat = 1 / 3
    """Cross-entropy weighs a class by its frequency to the power of minus this."""


class AugmentationConfig(Settings):
    crop_degrees: float = Field(default=360.0, gt=0, le=360)
    """Train on a random sector of this angle, for more and cheaper steps."""
    mix: Fraction = 1.0
    """The share of samples that get LaserMix or PolarMix."""
    paste: NonNegativeInt = 0
    """How many rare objects to paste into each sample."""
    survey_scans: PositiveInt = 64
    """Those objects, and how common each class is, are taken from so many scans, evenly spaced."""
    simulated_scans: NonNegativeInt = 0
    simulated_share: Fraction = 0.0
    """So many simulated scans lend objects to pasting, and make up this share of the samples."""
    distort: bool = False
    """Vary slopes, heights and each class's intensity, for long runs on few places."""
    other_sensors: Fraction = 0.0
    """The share of samples that get other beams, other intensities or none, or a lower mount."""
    scale: float = Field(default=0.05, ge=0, lt=1)
    intensity: float = Field(default=0.1, ge=0, lt=1)
    """Sizes and intensities change by up to these shares."""
    drop: float = Field(default=0.2, ge=0, lt=1)
    """Up to this share of the points is dropped."""


class TrainConfig(Settings):
    steps: NonNegativeInt | None = None
    minutes: PositiveFloat | None = None
    epochs: PositiveFloat = 36
    """The length of a run is `steps` if set, else `minutes` if set, else `epochs`."""
    batch_size: PositiveInt = 2
    accumulate: PositiveInt = 1
    """In a step, each process adds up the gradients of `accumulate` batches of `batch_size`."""
    sync_norms: bool = True
    """Whether several GPUs normalise by all their scans together, at two messages a norm."""
    optimizer: Literal["adamw", "muon"] = "adamw"
    learning_rate: PositiveFloat = 0.002
    rate_scans: PositiveInt | None = None
    """If set, that rate is for so many scans in a step, and grows with the root of their number."""
    encoder_rate: PositiveFloat = 1.0
    attention_rate: PositiveFloat = 1.0
    """The shares of that rate for a pretrained image encoder, and for the sequence's blocks."""
    weight_decay: NonNegativeFloat = 0.01
    warmup: Fraction = 0.04
    """The share of the run over which the learning rate rises. Then it falls along a cosine."""
    average: Fraction = 0.05
    """The saved weights are a moving average over about this last share of the steps."""
    workers: NonNegativeInt = 0
    """Processes that load data. With 0, the training process does."""
    cached_scans: NonNegativeInt = 64
    """A dataset of up to this many scans stays in each such process's memory, at 5 MB a scan."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    sequences: tuple[NonNegativeInt, ...] | None = None
    """Train on these sequences, in place of the official training split."""
    validate_on: tuple[NonNegativeInt, ...] | None = Field(default=None, min_length=1)
    """Score on these sequences, in place of 08. Training leaves them out."""
    unlabelled: tuple[str, ...] = ()
    """Folders of more scans, for `teachers: camera` or `self`. Their labels are never read."""
    init: str | None = None
    """Fine-tune this student: a run folder, its student.safetensors, or "shipped"."""
    keep: Fraction = 0.3
    """With its classes and under 100 labelled scans, it keeps this share of the saved weights,
    teaches, and learns slowly, so that it does not forget. With 0, it trains as a new one would."""
    save_minutes: NonNegativeFloat = 5.0
    """Minutes of training between checkpoints."""
    max_skips: PositiveInt = 10
    """A step whose loss is not finite is skipped. So many in a row end the run."""

    @model_validator(mode="after")
    def _validation_is_unseen(self) -> Self:
        if both := sorted(set(self.sequences or ()) & set(self.validate_on or ())):
            raise ValueError(f"{both} cannot be in both sequences and validate_on")
        return self

    @property
    def time_limit(self) -> float | None:
        """The run's length in seconds, if it is measured in minutes."""
        return 60 * self.minutes if self.minutes and self.steps is None else None

    def scans_per_step(self, n_processes: int) -> int:
        return self.batch_size * self.accumulate * n_processes

    def peak_rate(self, n_processes: int) -> float:
        """The learning rate after the warm-up. AdamW's noise stays alike if it follows the root."""
        scans = self.scans_per_step(n_processes)
        return self.learning_rate * (scans / (self.rate_scans or scans)) ** 0.5

    def total_steps(self, n_frames: int, n_processes: int) -> int:
        """The length of a run that is not measured in minutes."""
        by_epochs = ceil(self.epochs * n_frames / self.scans_per_step(n_processes))
        return by_epochs if self.steps is None else self.steps


class Config(Settings):
    """Everything that defines a run."""

    classes: Classes = Field(default=SEMANTIC_KITTI, min_length=1)
    preparation: PreparationConfig = PreparationConfig()
    student: StudentConfig = StudentConfig()
    teachers: Teachers = "both"
    """The paper's `image`, `sequence` or `both`, which train beside the student; `camera`, which
    is fitted first; `self`; `none`; or `auto`, for the best of those last three."""
    image: ImageConfig = ImageConfig()
    sequence: SequenceConfig = SequenceConfig()
    fusion: FusionConfig = FusionConfig()
    few_labels: FewLabelsConfig = FewLabelsConfig()
    loss: LossConfig = LossConfig()
    augmentation: AugmentationConfig = AugmentationConfig()
    train: TrainConfig = TrainConfig()

    @property
    def uses_image(self) -> bool:
        # Only a run can settle "auto". A model that is built by hand gets the paper's teachers.
        return self.teachers in ("both", "image", "auto")

    @property
    def uses_sequence(self) -> bool:
        return self.teachers in ("both", "sequence", "auto")

    @property
    def uses_simulator(self) -> bool:
        """A few scans may lack whole classes. The simulator has SemanticKITTI's, and no others."""
        return self.augmentation.simulated_scans > 0 and self.classes == SEMANTIC_KITTI

    @property
    def uses_tutor(self) -> bool:
        """Whether the teacher answers outside the training step, and so for unlabelled scans."""
        return self.teachers in ("camera", "self")

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        most = len(self.student.widths) - 1
        if self.uses_sequence:
            most = min(most, len(self.sequence.decoder_widths))
        if self.fusion.scales > most:
            raise ValueError(f"fusion.scales can be at most {most} with branches of this depth")
        raw_ids = [raw_id for c in self.classes for raw_id in c.raw_ids]
        names = [c.name for c in self.classes]
        if len(set(raw_ids)) < len(raw_ids) or len(set(names)) < len(names):
            raise ValueError("no two classes may share a name or a raw id")
        return self


def load_config(
    preset: Preset = "laptop", file: Path | str | None = None, **changes: Any
) -> Config:
    """Start from a preset, then apply a YAML file, then `changes` such as `train={"steps": 9}`."""
    if preset not in get_args(Preset):
        raise LidarKDError(f"There is no preset {preset!r}. Choose one of {get_args(Preset)}.")
    return _apply(read_yaml(CONFIGS / f"{preset}.yaml"), file, changes)


def change_config(config: Config, file: Path | str | None = None, **changes: Any) -> Config:
    """Like `load_config`, but start from `config`."""
    return _apply(config.model_dump(mode="json"), file, changes)


def find_config(file: Path | str) -> Path:
    """Return that file or, if there is none, the package's own config of that name."""
    path = Path(file).expanduser()
    own = CONFIGS / f"{path.name.removesuffix('.yaml')}.yaml"
    by_name = path.parent in (Path(), Path("lidarkd_edu/configs"))
    return own if by_name and own.exists() and not path.is_file() else path


def _tunes_the_papers_teachers(layer: dict[str, Any]) -> bool:
    """Whoever changes those teachers' settings wants them to train, whatever "auto" would say."""
    loss = layer["loss"] if isinstance(layer.get("loss"), dict) else {}
    weights = loss.keys() & {"lambda_r", "lambda_s", "lambda_fused", "distill_fused"}
    return bool(weights or layer.keys() & {"image", "sequence", "fusion"})


def _apply(settings: dict[str, Any], file: Path | str | None, changes: dict[str, Any]) -> Config:
    for layer in (read_yaml(find_config(file)) if file else {}, changes):
        train = layer.get("train")
        lengths = [train[k] for k in LENGTHS if k in train] if isinstance(train, dict) else []
        sections = Config.model_fields.keys() - {"few_labels"}  # Earlier releases lack this one.
        if len(lengths) == len(LENGTHS) and layer.keys() >= sections:
            settings = {}  # A run's own config. Newer settings get defaults, not a preset's.
        if any(length is not None for length in lengths):
            # A newly given length replaces the earlier one, whatever its unit.
            settings = merge(settings, {"train": {"steps": None, "minutes": None}})
        if settings.get("teachers") == "auto" and _tunes_the_papers_teachers(layer):
            settings = settings | {"teachers": "both"}
        settings = merge(settings, layer)
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the top level"
        cause = first["msg"].removeprefix("Value error, ")
        raise LidarKDError(f"{file or 'The settings'}: fix {where}: {cause}") from None
