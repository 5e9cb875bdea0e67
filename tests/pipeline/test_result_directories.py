import pytest

import lesionlab


@pytest.mark.parametrize("command", [lesionlab.train, lesionlab.evaluate])
def test_overwrite_keeps_a_figures_directory_of_the_user(command, lesions, tmp_path):
    (tmp_path / "figures").mkdir()
    for name in ("metrics.json", "figures/mine.svg"):
        (tmp_path / name).write_text("{}")
    with pytest.raises(lesionlab.InputError, match="figures is not from an earlier result"):
        command(lesions, out=tmp_path, overwrite=True)
    assert (tmp_path / "figures/mine.svg").exists()
