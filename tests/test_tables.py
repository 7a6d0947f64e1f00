"""A table as people save it gives the same rows as a clean one, or a message that names the cause."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retigon_node.errors import TableError
from retigon_node.evaluation.photos import Split, read_photos

CLEAN = "path,label,patient,eye,axial_length\na/1.jpg,1,p1,R,26.5\na/2.jpg,0,p2,L,\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    file = tmp_path_factory.mktemp("table") / "photos.csv"

    def saved_as(text, encoding="utf-8"):
        file.write_bytes(text.encode(encoding))
        return read_photos(file)

    return saved_as


def meaning(rows):
    return [(row.path, row.label, row.patient, row.eye, row.high_myopia) for row in rows]


@given(
    st.sampled_from([",", ";", "\t", "|", ", "]),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    st.sampled_from(["", "\ufeff", "Clinic export, March\n\n", "sep=;\n"]),
    st.sampled_from([{}, {"path,label": "Path, LABEL "}, {"axial_": "Axial "}, {"a/": "a\\"}]),
    st.sampled_from(
        [{}, {",1,": ",TRUE,"}, {",1,": ",1.0,"}, {",0,": ",Normal,"}, {"R,": "OD,"}, {"L,": "L,NA"}]
    ),
)
def test_any_way_of_saving_means_the_same(read, separator, newline, start, spelling, values):
    text = CLEAN
    for old, new in (spelling | values).items():
        text = text.replace(old, new)
    text = text.replace(",", separator).replace("26.5", "26,5" if separator == ";" else "26.5")
    assert meaning(read(start + text.replace("\n", newline))) == meaning(read(CLEAN))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace(",0,", ",2,"), "line 3: label is '2'"),
        (CLEAN.replace("26.5", "26,5"), "line 2 has more cells"),
        (CLEAN.replace("p2", ""), "line 3: patient"),
        (CLEAN.replace("eye", "label"), "two columns named label"),
        (CLEAN.replace("patient", "who"), "no column named patient. Its columns are: path, label, who,"),
        ("Clinic\n" + CLEAN.replace(",", ";").replace("label", "dx"), "no column named label"),
        ("a,b\n1,2", "no header row with the columns path, label, patient"),
        ("", "no header row"),
        (CLEAN.partition("\n")[0], "no rows"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(read, text, cause):
    with pytest.raises(TableError, match=cause):
        read(text)


def test_look_alike_characters_do_not_split_a_patient_but_a_path_keeps_them(read):
    first, second = read("path,label,patient\n１.jpg,１,p\u00a0１\n2.jpg,0,P 1")
    assert (first.path.name, first.label, first.patient) == ("１.jpg", True, second.patient)


def test_a_patients_number_is_the_same_with_a_decimal_point(read):
    rows = read("path,label,patient\n1.jpg,1,12.0\n2.jpg,1,12\n3.jpg,1,12.10")
    assert [row.patient for row in rows] == ["12", "12", "12.10"]


def test_another_encoding_is_named(read):
    with pytest.raises(TableError, match="UTF-8"):
        read(CLEAN, "utf-16")


def test_an_unknown_label_is_never_taken_for_healthy(read):
    assert [row.label for row in read(CLEAN.replace(",1,", ",,").replace(",0,", ",suspect,"))] == [None, None]


def test_splits_are_70_10_20_by_patient_and_external_rows_are_in_none(read):
    lines = [f"{n}.jpg,0,p{n // 2},{'external' if n < 10 else 'train'}" for n in range(6000)]
    splits = [row.split(1) for row in read("\n".join(["path,label,patient,role", *lines]))]
    assert splits[::2] == splits[1::2]
    assert set(splits[:10]) == {Split.EXTERNAL}
    assert [splits.count(split) / 6000 for split in Split] == pytest.approx([0.7, 0.1, 0.2, 0], abs=0.025)
