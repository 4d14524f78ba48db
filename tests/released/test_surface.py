"""Released names stay. At a release, add to surface.txt what `surface()` has gained."""

from pathlib import Path

from tests.released.surface import surface


def test_every_released_name_flag_and_recording_tag_is_still_there():
    released = Path(__file__).with_name("surface.txt").read_text().splitlines()
    assert len(released) > 1000
    assert sorted(set(released) - set(surface())) == []
