import pytest

from torch_i1 import ConfigError
from torch_i1.order.split import Split


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("train", range(101)),
        ("train[:49%]", range(49)),
        ("train[49%:50%]", range(49, 50)),
        ("train[50%:52%]", range(50, 53)),
        ("train[-10:]", range(91, 101)),
        ("train[-10%:]", range(91, 101)),
        ("train[ 3 : 1_0 ]", range(3, 10)),
        ("train[:1000]", range(101)),
    ],
)
def test_slices_select_as_tfds_does(text, expected):
    assert Split.parse(text).select(101) == expected


@pytest.mark.parametrize("total", [0, 1, 7, 50, 150, 999])
def test_two_slices_that_meet_share_out_every_record(total):
    for cut in ("1%", "50%", "99%", "-1%", "-50%", "3", "-3"):
        halves = (Split.parse(f"train[{bounds}]").select(total) for bounds in (f":{cut}", f"{cut}:"))
        assert [record for half in halves for record in half] == list(range(total))


@pytest.mark.parametrize("text", ["", "train[5]", "train[::2]", "train+test", "train[:101%]", "train[:0.5%]", 3])
def test_other_spellings_are_refused(text):
    with pytest.raises(ConfigError, match="split"):
        Split.parse(text)
