"""Repeats a source's identity in what the node writes, so that both read the same in any program.

Programs disagree on mislabelled text, so nothing is transcoded: a source that is not plain ASCII gives its
bytes and its Specific Character Set, whether or not they agree.
"""

from typing import Any

from retigon_node.dicom.characters import UTF_8, Alphabet, undecoded
from retigon_node.dicom.encode import Attributes, encode
from retigon_node.headers import Header

FILED_BY = {"patient_id", "issuer", "universal_issuer"}


class Source:
    """A header's values, as they are to be written."""

    def __init__(self, header: Header) -> None:
        self.header = header
        self.written = {field: bytes.fromhex(value) for field, value in header.written}
        self.name = undecoded(header.patient_name)
        if "patient_name" in self.written or isinstance(self.name, bytes) or self._fits(self.name):
            return
        # A person has corrected the name to one that the source's character set cannot hold.
        if FILED_BY.isdisjoint(self.written):
            self.written = {}
        else:  # Another character set could file the result under another patient.
            self.name = "".join(letter if self._fits(letter) else "?" for letter in self.name)

    def __getitem__(self, field: str) -> str | bytes:
        if field in self.written:
            return self.written[field]
        return self.name if field == "patient_name" else undecoded(getattr(self.header, field))

    def _alphabet(self) -> Alphabet:
        return Alphabet(self.header.character_set, self.header.read_as) if self.written else Alphabet(UTF_8)

    def _fits(self, text: str, *, extended: bool = True) -> bool:
        if text.isascii() or not self.written:
            return True
        alphabet = self._alphabet()
        try:
            alphabet.encode(text)
        except UnicodeEncodeError:
            return False
        return extended or alphabet.declared == self.header.character_set

    def can_write(self, text: str) -> bool:
        """Whether the object's character set holds this as it is."""
        return self._fits(text, extended=False)

    def patient(self) -> Attributes:
        patient: dict[str, Any] = {
            "PatientID": self["patient_id"],
            "IssuerOfPatientID": self["issuer"],
            "PatientName": self["patient_name"],
            "PatientBirthDate": self["birth_date"],
            "PatientSex": self["sex"],
        }
        if issuer := self["universal_issuer"]:
            entity = {"UniversalEntityID": issuer, "UniversalEntityIDType": self["universal_issuer_type"]}
            patient["IssuerOfPatientIDQualifiersSequence"] = [entity]
        return patient

    def encode(self, attributes: Attributes) -> bytes:
        """A data set that holds this source's values, with the Specific Character Set that it then needs."""
        alphabet = self._alphabet()
        declared = alphabet.declared
        data = encode({**attributes, "SpecificCharacterSet": declared} if declared else attributes, alphabet)
        if alphabet.declared == declared:
            return data
        return encode({**attributes, "SpecificCharacterSet": alphabet.declared}, alphabet)
