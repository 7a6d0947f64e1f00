"""What the chart should say, worked out from what people and cameras did. It shares no code with the node."""

import itertools
from dataclasses import dataclass, field

SUSPECTED = "glaucoma_suspected"


@dataclass(eq=False)
class Sent:
    """A photograph as it was sent: one picture under one patient, eye and study."""

    case: int
    picture: int
    patient_id: str
    eye: str
    study: str
    uid: str
    model: str
    silent: bool
    arrived: int
    in_shadow_only: str | None = None
    signed: tuple[int, str] | None = None
    withdrawal: int | None = None
    with_its_visit: bool = False
    confirmed: bool = False
    released: bool = False
    noted: set = field(default_factory=set)
    ever_free: bool = False


class Oracle:
    def __init__(self):
        self.sent, self.erased, self.merged_into, self.orphans = [], [], {}, set()
        self.withdrawn_after = {}
        self.shadow, self.clock = False, itertools.count(1)

    def patient(self, patient_id):
        return self.patient(self.merged_into[patient_id]) if patient_id in self.merged_into else patient_id

    def _agree(self, one, other):
        return (self.patient(one.patient_id), one.eye) == (self.patient(other.patient_id), other.eye)

    def doubted_by(self, one):
        earlier = (other for other in self.sent[: self.sent.index(one)] if not other.withdrawal)
        twins = (other for other in earlier if other.picture == one.picture or other.uid == one.uid)
        retracted = (
            p for p in self.sent if p.withdrawal and p.picture == one.picture and self._agree(one, p)
        )
        return [p for p in twins if not self._agree(one, p)] + [
            p for p in retracted if p.withdrawal < one.arrived
        ]

    def in_doubt(self, one):
        late = one.case > self.withdrawn_after.get((one.patient_id, one.study), one.case)
        return not (one.confirmed or one.withdrawal) and bool(
            self.doubted_by(one) or one in self.orphans or late
        )

    def copies(self, one):
        """Itself, and the same picture under the same patient and eye."""
        same = [other for other in self.sent if other.picture == one.picture and self._agree(one, other)]
        return [one] if self.in_doubt(one) else [other for other in same if not self.in_doubt(other)]

    def _replaces(self, new, old):
        corrected = new.patient_id != old.patient_id or new.uid == old.uid
        live = not (new.withdrawal or old.withdrawal) and (old.silent or not new.silent)
        return new.case > old.case and corrected and live

    def replaced(self, one):
        return [old for old in self.copies(one) if self._replaces(one, old)]

    def is_replaced(self, one):
        return any(self._replaces(new, one) for new in self.copies(one))

    def is_silent(self, one):
        replaced = self.replaced(one)
        originals = [old for old in replaced if not self.replaced(old)]
        asked_for = any(copy.released for copy in (one, *replaced))
        return one.silent or bool(originals and all(old.silent for old in originals) and not asked_for)

    def signature(self, one):
        return max((copy.signed for copy in self.copies(one) if copy.signed), default=None)

    def is_held(self, one):
        return self.in_doubt(one) and not self.is_silent(one)

    def result(self, one):
        """The outcome that should stand for it, and whether it is signed; None if none should."""
        if one.withdrawal or self.in_doubt(one) or self.is_silent(one) or self.is_replaced(one):
            return None
        return (signature[1], True) if (signature := self.signature(one)) else (one.model, False)

    def eye(self, one):
        """The photographs that a signature or a note on this one covers."""
        place = (one.study, one.patient_id, one.eye)
        return [p for p in self.sent if (p.study, p.patient_id, p.eye) == place and self.result(p)]

    def needs_referral(self, one):
        noted = any(self.signature(one) in copy.noted for copy in self.copies(one) if not copy.withdrawal)
        return (result := self.result(one)) is not None and result[0] == SUSPECTED and not noted

    def after_change(self, held_before):
        for one in self.sent:
            first = not (self.signature(one) or one.released or self.replaced(one))
            if self.shadow and one in held_before and self.result(one) and first:
                one.silent = True
        for one in self.sent:
            one.ever_free |= self.result(one) is not None
