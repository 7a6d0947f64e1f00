"""The desk's services on both databases: search, referrals, blind labels and the programme's figures."""

import shutil
import sqlite3
from contextlib import closing
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from retigon_node.chart.diagnosis import Diagnosis
from retigon_node.chart.facts import Step
from retigon_node.chart.rates import median_of
from retigon_node.errors import RefusedError
from retigon_node.evaluation.photos import read_photos
from retigon_node.findings import Outcome
from retigon_node.services import forgetting, labelling, patients, programme, referrals, viewing
from retigon_node.services.paging import Window
from retigon_node.services.patients import Naming
from retigon_node.services.referrals import Entry
from retigon_node.store import names, search, selection
from retigon_node.store.database import database_url
from retigon_node.store.referrals import Showing, Wanted
from tests.rig.desk import of
from tests.rig.photographs import blurred, photograph
from tests.test_upgrade import FIRST_FORMAT, copy_to_postgresql

PEOPLE = {
    "Yamada^Tarou=山田^太郎=やまだ^たろう": [
        "山田",
        "山田太郎",
        "太郎",
        "ヤマダ",
        "ﾔﾏﾀﾞ",
        "やまだたろう",
        "tarou yam",
    ],
    "Wang^XiaoDong=王^小東=": ["王小東", "小東", "wang"],
    "Hong^Gildong=洪^吉洞=홍^길동": ["홍", "홍길동", "길동"],
    "López-García^José": ["Garcia", "jose lopez-garcia", "GARCÍA, J", "lopezgarcia"],
    "Müller^Jürgen": ["muller jur", "MÜLLER J"],
    "Muller^Anna": ["müller a"],
    "İnce^Işıl": ["ince", "İNCE", "isil"],
    "Nguyễn^Văn": ["Nguye\u0302\u0303n", "nguyen van"],
    "O'Brien^Mary": ["O’Brien", "obrien", "o brien", "brien", "O´Brien"],
    "Smith^John": ["John Smith", "smith, john", "Smith^J"],
    "Иванов^Пётр": ["иванов петр", "ivanov"],
    "مُحَمَّد^علي": ["محمد"],
}
VISIT = {"StudyInstanceUID": "1.2.3"}


def found(node, text):
    """By the page's search, which must agree with the lists' filter."""
    with node.store.read() as db:
        cases = sorted(search.by_name(db, text, None, 99, 0))
        assert cases == selection.ids_of(db, selection.Selection(text=text)), text
    return cases


def test_a_name_is_found_as_a_person_would_type_it(either):
    either.receive(*(photograph(0, PatientName=name, PatientID=f"P{n}") for n, name in enumerate(PEOPLE, 1)))
    for number, spellings in enumerate(PEOPLE.values(), 1):
        assert {typed: found(either, typed) for typed in spellings} == {
            typed: [number] for typed in spellings
        }
    assert found(either, "muller") == [5, 6]
    for typed in ("汪", "%", "_", "smith anna", "#99", "\0", "'"):
        assert found(either, typed) == []


def test_every_accession_number_and_every_name_of_a_patient_is_found(either):
    either.receive(
        *(of("Abel", AccessionNumber=number, **VISIT) for number in ("A-1", "B-2", "B-2")), of("Berg")
    )
    assert found(either, "b-2") == found(either, "a-") == [1, 2, 3]
    patients.correct(either.acting(), Naming("BERG"), {"patient_name": "Borg^Test"})
    patients.merge(either.acting(), Naming("#1"), Naming("#4"))
    assert found(either, "borg") == found(either, "abel") == [1, 2, 3, 4]
    pages = [viewing.find(either.acting(), "test", None, Window(number, 3)) for number in (0, 1)]
    assert [(len(page.rows), page.has_next) for page in pages] == [(3, True), (1, False)]


def test_a_result_filter_finds_the_same_from_either_side(either, monkeypatch):
    either.work(of("Sand"), of("Sand", "PLAIN"), of("Berg"), of("Sims"), of("Sole", "PLAIN"))
    for rare, counted in [(9, 99), (0, 99), (0, 1)]:
        monkeypatch.setattr(search, "RARE", rare)
        monkeypatch.setattr(search, "COUNTED", counted)
        with either.store.read() as db:
            for typed, expected in {"s": [1, 4], "b": [3], "si te": [4], "z": []}.items():
                pages = (search.by_name(db, typed, "uncertain", 1, offset) for offset in range(3))
                assert sorted(case for page in pages for case in page) == expected


def test_a_referral_follows_its_patient_through_a_merge_and_a_split(either):
    either.work(of("Abel", "SUSPECTS"), of("Berg", "SUSPECTS"))
    patients.merge(either.acting(), Naming("ABEL"), Naming("BERG"))
    assert [(one.identity.patient_id, len(one.eyes)) for one in followed(either)] == [("BERG", 2)]
    patients.split(either.acting(), Naming("ABEL"))
    assert sorted(one.identity.patient_id for one in followed(either)) == ["ABEL", "BERG"]


def test_what_the_first_release_stored_is_found(either):
    shutil.unpack_archive(FIRST_FORMAT, folder := either.settings.data_dir)
    with closing(sqlite3.connect(folder / "retigon.db")) as db, db:
        change = "json_set(header, '$.patient_name', 'Ødegård^Ann=山田', '$.accession_number', 'Ä-2')"
        db.execute(f"UPDATE instances SET header = {change} WHERE id = 3")
    if either.settings.database_url:
        copy_to_postgresql(folder / "retigon.db", database_url(either.settings))
    assert [found(either, typed) for typed in ("ann odegard", "山田", "ä-2")] == [[3], [3], [3]]


@given(
    st.lists(
        st.text(st.characters(exclude_characters="^=", exclude_categories=["Cs"]), max_size=2), max_size=4
    )
)
def test_any_name_is_found_by_its_parts_in_any_order(parts):
    filed = names.words("^".join(parts))
    assert all(
        any(word.startswith(term) for word in filed) for term in names.terms(" ".join(reversed(parts)))
    )


def followed(node, showing=Showing.ALL):
    return referrals.matching(node.acting(), Wanted(showing=showing), Window()).rows


def take(node, shown, entry, actor="cy"):
    referrals.record(
        node.acting(actor), shown.patient, entry, findings=shown.findings, last_note=shown.last_note
    )


def test_a_step_covers_the_findings_that_were_shown_and_no_others(either):
    either.work(of("Abel", "SUSPECTS", **VISIT), of("Berg", "PLAIN"))
    [before] = followed(either)
    either.work(of("Abel", "SUSPECTS", ImageLaterality="R", **VISIT))
    with pytest.raises(RefusedError, match="findings have changed"):
        take(either, before, Entry(Step.BOOKED))
    either.sign(2, Outcome.NO_GLAUCOMA, other_finding="Retinopathy", urgent=True)
    urgent, shown = followed(either, Showing.OPEN)
    assert (urgent.identity.patient_id, len(shown.current)) == ("BERG", 2)
    for _ in range(2):
        take(either, shown, Entry(Step.SEEN, "", Diagnosis.NONE))
    with pytest.raises(RefusedError, match="cy has recorded a step"):
        take(either, shown, Entry(Step.BOOKED), "di")
    assert either.referrals() == [2]
    either.work(of("Abel", "SUSPECTS", StudyDate="20280101"))
    again = followed(either, Showing.OPEN)[1]
    assert (again.step, [eye.referral.case_id for eye in again.current], len(again.notes)) == (
        "to_contact",
        [4],
        1,
    )


def test_an_overruled_booking_needs_action_once_no_reason_is_left_and_until_it_is_confirmed(either):
    either.work(of("Abel", "SUSPECTS", **VISIT), of("Abel", "SUSPECTS", ImageLaterality="R", **VISIT))
    take(either, followed(either)[0], Entry(Step.BOOKED))
    either.sign(1, Outcome.NO_GLAUCOMA)
    assert (followed(either, Showing.OPEN), len(followed(either, Showing.OVERRULED))) == ([], 1)
    either.sign(2, Outcome.NO_GLAUCOMA)
    [shown] = followed(either, Showing.OPEN)
    take(either, shown, Entry(Step.BOOKED, "She wants to come anyway"))
    assert (followed(either, Showing.OPEN), followed(either, Step.BOOKED)[0].overruled) == ([], True)


@pytest.mark.parametrize("how", ["erasure", "retention"])
def test_erasure_and_retention_leave_no_word_or_note(either, how):
    either.work(*(of("Zebedee", "SUSPECTS", AccessionNumber=f"ZEBEDEE{n}", **VISIT) for n in (1, 2)))
    take(either, shown := followed(either)[0], Entry(Step.SEEN, "Zebedee came"))
    referrals.correct_note(either.acting(), shown.patient, 1, "Zebedee went", None, corrections=0)
    either.sql("INSERT INTO labels (case_id, label) VALUES (1, 'no_glaucoma')")
    either.settle()
    tables = ("name_words", "further_accessions", "earlier_notes")
    assert all(either.sql(f"SELECT 1 FROM {table}") for table in tables)
    if how == "erasure":
        forgetting.erase(either.acting(), Naming("ZEBEDEE"), "Asked")
    else:
        either.configure(retention_days=1e-9)
        forgetting.apply_retention(either.store, either.settings)
    assert not any(either.sql(f"SELECT 1 FROM {table}") for table in tables)
    if how == "retention":
        assert viewing.eye(either.acting(), 1, claim=True).comparisons == []
    assert (bool(either.sql("SELECT 1 FROM labels")), followed(either)) == (how == "retention", [])


def test_blind_labels_are_exported_as_a_random_sample(either, tmp_path):
    either.work(of("Abel"), of("Berg", "PLAIN"), of("Cole", "PLAIN", blurred()), silent=True)
    either.work(of("Dunn"))
    either.sign(4, Outcome.NO_GLAUCOMA)
    ann = either.acting("ann")
    assert [labelling.draw(ann, size) for size in (2, 2, 9)] == [2, 0, 1]
    for verdict in (Outcome.GLAUCOMA_SUSPECTED, Outcome.NO_GLAUCOMA):
        labelling.label(ann, labelling.next_unread(ann).id, verdict)
    with pytest.raises(RefusedError, match="ann has labelled"):
        labelling.label(either.acting("bo"), 1, Outcome.NO_GLAUCOMA)
    either.cli("review", "export", "--out", table := tmp_path / "labels.csv")
    rows = sorted((row.chosen_by_model, row.label, row.path.is_file()) for row in read_photos(table))
    assert rows == [(False, False, True), (False, True, True), (True, False, True)]
    either.cli("review", "export", "--blind", "--out", table)
    assert [row.chosen_by_model for row in read_photos(table)] == [False, False]
    assert programme.figures(ann, date(2027, 1, 1), date(2027, 1, 2)).labels.read == 2


def test_the_programmes_figures_are_of_the_period(either):
    either.configure(review={"audit_share": 1})
    either.work(of("Abel", "SUSPECTS", **VISIT), of("Abel", "SUSPECTS", ImageLaterality="R", **VISIT))
    either.work(
        of("Berg", "PLAIN"), of("Cole", "PLAIN", blurred()), of("Dunn", "SUSPECTS", StudyDate="20261231")
    )
    either.work(of("Eden", "PLAIN"), silent=True)
    for case, verdict in [(1, "glaucoma_suspected"), (3, "glaucoma_suspected"), (3, "no_glaucoma")]:
        either.sign(case, Outcome(verdict))
    either.cli("review", "referred", "1", "Examined", "--step", "seen", "--diagnosis", "glaucoma")
    figures = programme.figures(either.acting(), date(2027, 1, 1), date(2027, 1, 2))
    assert (*vars(figures.screened).values(), figures.silent.photographs) == (3, 3, 4, 1)
    assert [(one.h, one.n) for one in figures.ungradable.values()] == [(1, 3), (0, 2)]
    assert (figures.referred.patients, figures.referred.seen, figures.referred.diagnoses["glaucoma"]) == (
        1,
        1,
        1,
    )
    assert [(time.signed, time.waiting) for time in figures.review_times.values()] == [(0, 1), (2, 1)]
    assert (figures.audit.sensitivity.h, figures.audit.sensitivity.n) == (1, 2), "the blind signature counts"


def test_a_medians_interval_covers_95_in_100():
    for count in range(1, 400):
        if interval := median_of(range(count)).interval:
            assert 1 - 2 * binom.cdf(interval[0], count, 0.5) >= 0.949, count
        assert interval or count < 6
