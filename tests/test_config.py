import pytest

from lidarkd_edu import LidarKDError, load_config


def test_a_file_changes_the_preset_and_arguments_change_the_file(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text("train:\r\n  learning_rate: 1e-3\r\n  seed: 4\r\n", encoding="utf-16")
    config = load_config("tiny", path, train={"seed": 5, "minutes": 2})
    assert (config.train.learning_rate, config.train.seed) == (0.001, 5)
    assert (config.train.steps, config.train.minutes) == (None, 2)
    assert config.student == load_config("tiny").student


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("train: {learning_rat: 1}", "Did you mean 'learning_rate'"),
        ("loss: {alpha: -1}", "loss.alpha"),
        ("loss: {alpha: .nan}", "loss.alpha"),
        ("fusion: {scales: 4}", "at most 2"),
        ("sequence: {widths: [16, 16]}", "2 widths need 2 depths"),
        ("classes: [{name: a, raw_ids: [1]}, {name: b, raw_ids: [1]}]", "share a name or a raw id"),
        ("train: [", "not valid YAML"),
        ("", "holds no settings"),
        ("train:\xa0{}\nloss: {}", "no-break"),
        ("classes: [{name: a, raw_ids: [1], color: red}]", "Did you mean 'colour'"),
        ("train: {steps: 5}\nteachers: none\ntrain: {seed: 1}", "'train' twice, in lines 1 and 3"),
        ("train:\n  seed: 1\n  'seed': 2", "'seed' twice, in lines 2 and 3"),
        ("classes: [{name: a, raw_ids: [1], name: b}]", "'name' twice"),
        ("- 1", "holds no settings"),
    ],
)
def test_bad_settings_are_explained(tmp_path, text, cause):
    (tmp_path / "mine.yaml").write_text(text, encoding="utf-8")
    with pytest.raises(LidarKDError, match=rf"mine\.yaml.*{cause}"):
        load_config("tiny", tmp_path / "mine.yaml")


def test_a_key_may_overrule_one_that_an_anchor_brought(tmp_path):
    text = "classes: [&a {name: a, raw_ids: [1], thing: true}, {<<: *a, name: b, raw_ids: [2]}]"
    (tmp_path / "mine.yaml").write_text(text, encoding="utf-8")
    _, b = load_config("tiny", tmp_path / "mine.yaml").classes
    assert (b.name, b.thing) == ("b", True)
