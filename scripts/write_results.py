"""Write docs/results.md and its plot from the files in lidarkd_edu/results/."""

from pathlib import Path
from statistics import mean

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

**Not measurably, on 40 scans.** The distilled student's gain is {over_alone:+.1f} mIoU over the
student alone, and {over_control:+.1f} over the control. The target was +2 over both, beyond the
spread of the seeds.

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
| `as-written` | [the paper's own loss](method.md#the-papers-own-loss); fused head untrained |

### Diagnosis

No teacher is clearly better than its student. They are small, they learn from the same ten places,
and the student has a label for nearly every point already. Without `fusion.shortcut` the image and
sequence teachers are worse still, as this run with seed 0 shows:

```sh
lidarkd ablate kitti --steps 600 --seeds 1 --arms lidarkd_edu/configs/no-shortcut.yaml --out other
```

{markdown_table(*comparison.table(recorded("no_shortcut")))}
A larger α, λ or temperature, more points for the teachers, and teachers that only correct the
student's logits gave no clear gain either, in single runs scored on sequence 08 and on left-out
sequences 03, 05 and 09. The gap to `as-written` comes with its loss and its lack of mixing and
pasting, which this ablation does not tell apart.

So the shipped student has no teachers. On a few dozen scans, `--teachers none` gives as good a
student in about half the time. None of this refutes the paper, whose teachers and data are far
larger.
"""


def student_section() -> str:
    card = recorded("student")
    scores, steps = card["scores"], card["steps"]
    miou, turned = scores["miou"], card["turned"]
    classes = [(n, percent(iou), f"{scores['points'][n]:,}") for n, iou in scores["iou"].items()]
    changes = [(n, percent(v), f"{100 * (v - miou):+.1f}") for n, v in card["changed"].items()]
    heights = [(f"{height} m", percent(v)) for height, v in card["simulated_heights"].items()]
    return f"""## The shipped student

**It is a teaching model, trained on ten places.** Do not rely on it for safety.

It scores **{percent(miou)} mIoU**, against a target of 40, with {percent(scores["accuracy"])}% of
the points right. Classes of a few hundred points make that figure noisy: with the same scans turned
to eight headings it runs from {percent(min(turned))} to {percent(max(turned))}, with a mean of
{percent(mean(turned))}. Its largest error is sidewalk taken for road.

| | |
|---|---|
| data | 40 scans of KITTI and SemanticKITTI (the ten training sequences), and 16 simulated ones |
| licence | [CC BY-NC-SA 4.0: non-commercial use only](../lidarkd_edu/weights/NOTICE.md) |
| network | the `laptop` student, {card["bytes"] / 1e6:.1f} MB |
| training | one run of {steps:,} steps with seed {card["seed"]}; longer ones were not tried |

```sh
lidarkd train kitti --config lidarkd_edu/configs/shipped.yaml --seed {card["seed"]} --out run
python scripts/measure_student.py kitti
```

{markdown_table(["class", "IoU", "points"], classes)}
### Other sensors

A third of its samples had fewer beams, another response to intensity, or none. Here the same five
scans are changed. A real sensor differs in more ways, and its places differ too.

{markdown_table(["change", "mIoU", "difference"], changes)}
Moving the origin costs nothing. A sensor that really stands lower or higher sees other things,
which only the simulator can show. These are eight simulated streets, and say nothing about real
scores:

{markdown_table(["height above the road", "simulated mIoU"], heights)}"""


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
