"""Write docs/results.md and its plots from the files in lidarkd_edu/results/."""

from pathlib import Path
from statistics import mean
from typing import Any

from lidarkd_edu.plots.ablation import ablation_figure, labels_figure
from lidarkd_edu.results import AMOUNTS, recorded
from lidarkd_edu.support.terminal import markdown_table
from lidarkd_edu.training import comparison

DOCS = Path(__file__).resolve().parents[1] / "docs"


def percent(fraction: float) -> str:
    return f"{100 * fraction:.1f}"


def means(name: str) -> dict[str, float]:
    """Each arm's mIoU in percent."""
    return {arm: mean(runs) for arm, runs in comparison.scores_by_arm(recorded(name)).items()}


def labels_table(trials: dict[str, str]) -> str:
    """A row for each recorded ablation, with the mean of the frequent classes in brackets."""
    rows = []
    for title, name in trials.items():
        results = recorded(name)
        arms, frequent = results["arms"], comparison.frequent_classes(results)
        cells = [
            f"{comparison.mean_and_spread([run['miou'] for run in runs])} "
            f"({percent(mean(comparison.class_mean(runs, frequent)))})"
            for runs in arms.values()
        ]
        rows.append([title, str(len(arms["alone"])), *cells])
    return markdown_table(["labels", "runs", *arms], rows)


def labels_section() -> str:
    few, whole = means("clicks_10"), means("all_labels")
    gain, over_self = (few["distilled"] - few[arm] for arm in ("alone", "self-training"))
    runs = recorded("clicks_10")["arms"]
    steps = [run["steps"] for arm in runs.values() for run in arm]
    camera, student = (
        percent(mean(run["heads"][head] for run in runs["distilled"]))
        for head in ("camera", "student_vs_camera")
    )
    more = {
        "10 clicks; scored on the left-out sequences 00, 05 and 06": "clicks_10_fold",
        "10 clicks of seven classes of our own, so with no simulator": "clicks_10_own_classes",
    }
    return f"""## Does distillation help?

**With few labels, yes.** From ten clicks a class, the [camera teacher](few-labels.md) gains
{gain:+.1f} mIoU over the student alone, and {over_self:+.1f} over self-training, in equal time.
**With all labels of 40 scans, no:** there it gives {whole["distilled"] - whole["alone"]:+.1f}, and
`train` does not use it.

![mIoU against the number of labels](labels.png)

{labels_table(AMOUNTS | more)}
± is the standard deviation over runs. In brackets is the mean of the frequent classes, which have
at least 0.25% of the scored points. Clicks are simulated, and each seed draws its own. Each run had
3 minutes of one core, the teacher's fitting included: {min(steps):,} to {max(steps):,} steps with
ten clicks. All arms spread clicks and use the simulator, and the last two get 100 unlabelled scans.

```sh
lidarkd download --out kitti --unlabelled --encoder
export OMP_NUM_THREADS=1
lidarkd ablate kitti --clicks 10 --out clicks_10    # seeds 0, 1 and 2
lidarkd ablate kitti --clicks 100 --seeds 2 --out clicks_100
lidarkd ablate kitti --minutes 3 --seeds 1 --arms alone,self-training,distilled --out all_labels
lidarkd ablate kitti --clicks 10 --seeds 1 --config scripts/trials/fold.yaml --out fold
lidarkd ablate kitti --clicks 10 --seeds 1 --config scripts/trials/own_classes.yaml --out own
```

More clicks add little, because the teacher is not the limit. On the points in view it scores
{camera} from ten clicks, and its student {student}. The student is taught only what lies ahead, and
takes most of sequence 08's sidewalk for road or parking.

### Why the teacher is fitted first

{teacher_section()}

{ablation_section()}"""


def teacher_section() -> str:
    heads = {
        "student": "none: the student that had the clicks alone",
        "joint": "on DINOv2 and that student's F_v, with no penalty, as in joint training",
        "image": "on DINOv2 alone, with no penalty",
        "stiff": "the same with a stiff penalty",
        "ours": "ours: with voxel statistics, propagation and the classes' shares",
    }
    found = recorded("teacher")
    rows = [(heads[n], percent(found[n]["miou"]), percent(found[n]["corrects"])) for n in heads]
    return f"""Here linear heads learn from the same ten clicks a class, and are scored
on the points in view (`scripts/measure_teacher.py`, mean of three draws).

{markdown_table(["head", "mIoU", "% of the student's errors that it corrects"], rows)}
The student's F_v already separates the clicks, which it has learnt by heart. A head that may read
it leans on it, and so corrects fewer of the student's errors. The rest of the gain needs a head
that is fitted on its own, with all scans at hand. These heads stand in for joint training, which
was not run here."""


def ablation_section() -> str:
    results, miou = recorded("ablation"), means("ablation")
    over_alone, over_control = (miou["d-gridpool"] - miou[arm] for arm in ("alone", "no-kd"))
    return f"""## The paper's teachers

**They do not help measurably, when all points of 40 scans have labels.**
The distilled student's gain is {over_alone:+.1f} mIoU over the
student alone, and {over_control:+.1f} over the control.
These runs were made with release 0.2.0 and scored at one heading. Its
`as-written` left the fused head untrained, and it scored the teachers on twice their points.

```sh
lidarkd ablate kitti --steps {results["steps"]} --out ablation    # laptop preset; seeds 0, 1 and 2
```

{markdown_table(*comparison.table(results))}
![Each seed's mIoU in each arm](ablation.png)

± is the standard deviation over seeds. Small classes are bicycle, motorcycle, person, trunk, pole
and traffic-sign. Each teacher is scored on the points that it sees, and in brackets is the student
on those points. Minutes are for one run on one thread of a busy machine.

| arm | question |
|---|---|
| `alone` | the baseline, with no teacher |
| `no-kd` | both teachers with α = 0: is it distillation, or only more supervision? |
| `image` | no sequence branch: the paper's Table II |
| `gridpool` | GridPool in place of D-GridPool: the paper's Table III |
| `d-gridpool` | the `laptop` preset with `--teachers both` |
| `range-d-gridpool` | density divided by range |
| `as-written` | [the paper's own loss](method.md#the-papers-own-loss) |

### Diagnosis

No teacher is clearly better than its student. They are small, they learn from the same ten places,
and the student has a label for nearly every point already. Without `fusion.shortcut` the image and
sequence teachers are worse still, as this run with seed 0 shows:

```sh
lidarkd ablate kitti --steps 600 --seeds 1 --arms no-shortcut --out other
```

{markdown_table(*comparison.table(recorded("no_shortcut")))}
The gap to `as-written` comes with its loss and its lack of mixing and pasting, which this ablation
does not tell apart. None of this refutes the paper, whose teachers and data are far larger.
"""


STUDENTS = {
    "first": "the first student: true labels only",
    "without_camera": "round 1 without the camera",
    "round_1": "round 1",
}


def headline(card: dict[str, Any]) -> str:
    return percent(mean(card["turned"]))


def student_section() -> str:
    card = recorded("student")
    miou, turned, points = card["scores"]["miou"], card["turned"], card["scores"]["points"]
    classes = [(name, percent(iou), f"{points[name]:,}") for name, iou in card["iou"].items()]
    changes = [(n, percent(v), f"{100 * (v - miou):+.1f}") for n, v in card["changed"].items()]
    students = {STUDENTS[name]: other for name, other in card["others"].items()}
    rows = [
        (
            name,
            headline(student),
            percent(mean(student["nuscenes"].values())),
            percent(student["mid_360"]),
            *map(percent, student["simulated_heights"].values()),
        )
        for name, student in (students | {"round 2: shipped": card}).items()
    ]
    heights = [f"simulated, {height} m" for height in card["simulated_heights"]]
    groups = ", ".join(f"{name} {percent(iou)}" for name, iou in card["nuscenes"].items())
    return f"""## The shipped student

**It is a teaching model, with true labels of only ten places.** Do not rely on it for safety. It is
the `laptop` student, of {card["bytes"] / 1e6:.1f} MB, and is
[for non-commercial use only](../lidarkd_edu/weights/NOTICE.md).

It scores **{headline(card)} mIoU**, with {percent(card["accuracy"])}% of the points right.
That is the mean over the scans turned
to eight headings, since classes of a few hundred points make one heading noisy: they run from
{percent(min(turned))} to {percent(max(turned))}. `lidarkd evaluate` gives {percent(miou)}.
Its largest error is sidewalk taken for road.

{markdown_table(["class", "IoU", "points"], classes)}
### How it was made

Teachers labelled 125 more scans: 56 of KITTI's object benchmark, 44 of its raw drives, and 25
of KITTI-360. None is of sequence 08. One teacher is a small head on frozen DINOv2 features of the
photographs, fitted to the 40 labelled scans. The other is the previous student, with six votes.
Their probabilities are multiplied, and points on which they are under 70% sure get no label. The 3D
boxes of 33 frames overrule both. Round 1 learns only from what the camera sees, and round 2 from
whole scans. `first` is the student of release 0.2.0, and `more` is the folder of the 125 scans.

```sh
python -m scripts.shipped.camera kitti more --out camera
python -m scripts.shipped.label kitti more --teacher first --camera camera --only-in-view \\
  --out tree1
lidarkd train tree1 --init first --config scripts/shipped/round_1.yaml --out round1
python -m scripts.shipped.label kitti more --teacher round1 --camera camera --out tree2
lidarkd train tree2 --init round1 --config shipped --out round2
python scripts/measure_student.py kitti nuscenes --compare first=first \\
  --compare round_1=round1
```

Each row is one run with seed 0, and differences under 1.5 are noise. The control is round 1 with
`label --blind`. Both rounds also imitate more sensors than the first student did, and round 2
sees more simulated scans.

{markdown_table(["student", "sequence 08", "nuScenes", "Mid-360", *heights], rows)}
- **nuScenes** is four sweeps of one scene from a real 32-beam sensor (Caesar et al., 2020), never
  trained on. The figure is the mean IoU of five groups. The shipped student has
  {groups}.
- **Mid-360** is the share of labels that stay when 08/000000 is cut to 20,000 points within 40 m
  and above -7°.
- **Simulated** is the mIoU on eight simulated streets, by the sensor's height. It says nothing
  about real scores.

### Other sensors

Here the five scans of sequence 08 are changed, at one heading. A real sensor differs in more ways.

{markdown_table(["change", "mIoU", "difference"], changes)}"""


def confidence_section() -> str:
    found = recorded("confidence")
    rows = [
        ("{} to {}".format(*band["confidence"]), percent(band["share"]), percent(band["wrong"]))
        for band in found["bands"]
    ]
    return f"""### Confidence

Low confidence marks the errors: the least sure fifth of the points holds
{found["errors_in_least_sure_fifth"]:.0%} of them, and the AUROC is {found["auroc"]:.2f}
(`scripts/measure_confidence.py`, one heading).

{markdown_table(["confidence", "% of the points", "% of those that are wrong"], rows)}"""


def fine_tuning_section() -> str:
    found = recorded("fine_tuning")
    names = {"shipped": "shipped", "default": "fine-tuned", "free": "the same with keep: 0"}
    rows = [(names[n], *map(percent, scores.values())) for n, scores in found["scores"].items()]
    places = ["that place: 08/000009", "another: 08/001000", "the ten that it knew"]
    return f"""### Fine-tuning

`train --init` ran for {found["steps"]} steps on 08/000000 and 08/000003, once
(`scripts/measure_fine_tuning.py`; mIoU at four headings).

{markdown_table(["student", *places], rows)}"""


def page() -> str:
    return f"""<!-- Written by scripts/write_results.py from lidarkd_edu/results/. -->
# Results

Scores are percentages on the five real scans of sequence 08, averaged over eight headings and with
no voting, unless stated. Those scans lack three classes, which score 0, so no figure here compares
with a published one. Settings were chosen on left-out training sequences and on these scans, so
neither is an untouched test. The paper's 73.3 mIoU on the full
test set is its authors' figure, and has not been reproduced here.

{labels_section()}
{student_section()}
{confidence_section()}
{fine_tuning_section()}"""


if __name__ == "__main__":
    (DOCS / "results.md").write_text(page(), encoding="utf-8")
    results = recorded("ablation")
    figure = ablation_figure(comparison.scores_by_arm(results), comparison.caption(results))
    figure.savefig(DOCS / "ablation.png")
    scores = {amount: comparison.scores_by_arm(recorded(name)) for amount, name in AMOUNTS.items()}
    credit = "3 minutes a run. Scans: KITTI. Labels: SemanticKITTI, with simulated clicks."
    labels_figure(scores, credit).savefig(DOCS / "labels.png")
