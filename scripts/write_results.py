"""Write docs/results.md and its plot from the files in lidarkd_edu/results/."""

from pathlib import Path
from statistics import mean
from typing import Any

from lidarkd_edu.plots.ablation import ablation_figure
from lidarkd_edu.results import recorded
from lidarkd_edu.support.terminal import markdown_table
from lidarkd_edu.training import comparison

DOCS = Path(__file__).resolve().parents[1] / "docs"


def percent(fraction: float) -> str:
    return f"{100 * fraction:.1f}"


def ablation_section() -> str:
    results = recorded("ablation")
    miou = {arm: mean(scores) for arm, scores in comparison.scores_by_arm(results).items()}
    over_alone, over_control = (miou["d-gridpool"] - miou[arm] for arm in ("alone", "no-kd"))
    return f"""## Does distillation help?

**Not measurably, when all points of 40 scans have labels.**
The distilled student's gain is {over_alone:+.1f} mIoU over the
student alone, and {over_control:+.1f} over the control.
These runs were made with release 0.2.0, whose
`as-written` left the fused head untrained, and which scored the teachers on twice their points.

```sh
lidarkd download --out kitti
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
| `d-gridpool` | the `laptop` preset |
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
does not tell apart. On a few dozen fully labelled scans, `--teachers none` gives as good a student
in about half the time. None of this refutes the paper, whose teachers and data are far larger.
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


def page() -> str:
    return f"""<!-- Written by scripts/write_results.py from lidarkd_edu/results/. -->
# Results

Scores are percentages on the five real scans of sequence 08, with no voting unless stated. Those
scans lack three classes, which score 0, so no figure here compares with a published one. Settings
were chosen on these scans and on left-out training sequences. The paper's 73.3 mIoU on the full
test set is its authors' figure, and has not been reproduced here.

{ablation_section()}
{student_section()}"""


if __name__ == "__main__":
    (DOCS / "results.md").write_text(page(), encoding="utf-8")
    results = recorded("ablation")
    figure = ablation_figure(comparison.scores_by_arm(results), comparison.caption(results))
    figure.savefig(DOCS / "ablation.png")
