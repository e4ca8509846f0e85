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
        ("- 1", "holds no settings"),
    ],
)
def test_bad_settings_are_explained(tmp_path, text, cause):
    (tmp_path / "mine.yaml").write_text(text, encoding="utf-8")
    with pytest.raises(LidarKDError, match=rf"mine\.yaml.*{cause}"):
        load_config("tiny", tmp_path / "mine.yaml")
