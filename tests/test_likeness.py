import io

from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from retigon_node.images import decode, open_image
from retigon_node.likeness import bucket, buckets_near, cells_of, same_picture
from tests.rig.photographs import blurred, jpeg, retina, shot


def cells(stream):
    return cells_of(decode(open_image(stream)))


@given(st.integers(0, 12), st.integers(70, 100), st.sampled_from(["4:4:4", "4:2:2", "4:2:0"]))
def test_a_recompressed_copy_is_found_from_its_bucket(number, quality, subsampling):
    first = cells(shot(number))
    copy = cells(jpeg(Image.open(io.BytesIO(shot(number))), quality=quality, subsampling=subsampling))
    assert same_picture(first, copy)
    assert bucket(first) in buckets_near(copy)
    assert len(buckets_near(copy)) <= 256


def test_another_photograph_of_the_same_eye_is_another_picture():
    others = [shot(1), blurred(0), shot(0, "R"), jpeg(retina(900).rotate(1.5, Image.Resampling.BICUBIC))]
    assert [same_picture(cells(shot(0)), cells(other)) for other in others] == [False] * 4


def test_blank_frames_are_filed_nowhere():
    black = cells(jpeg(Image.new("RGB", (400, 400))))
    assert (bucket(black), buckets_near(black)) == (None, [])
