"""IHE IOCM's rejection note: a Key Object Selection that tells an archive to hide the objects it names."""

from collections.abc import Sequence

from pydicom import uid

from retigon_node.dicom.build import coded, item, pointer
from retigon_node.headers import Header, Reference
from retigon_node.reports import codes
from retigon_node.reports.document import Document, Site, finish, study_pointer

PICTURE_CLASS = uid.SecondaryCaptureImageStorage


def rejection_note(header: Header, rejected: Sequence[Reference], site: Site) -> Document:
    """Reject the node's own objects "for patient safety reasons". All must be in `header`'s study."""
    content = [
        item(
            RelationshipType="CONTAINS",
            ValueType="IMAGE" if one.sop_class_uid == PICTURE_CLASS else "COMPOSITE",
            ReferencedSOPSequence=[pointer(one.sop_class_uid, one.sop_instance_uid)],
        )
        for one in rejected
    ]
    note = item(
        SOPClassUID=uid.KeyObjectSelectionDocumentStorage,
        Modality="KO",
        SeriesNumber=9004,
        SeriesDescription="Glaucoma results, rejected",
        ReferencedPerformedProcedureStepSequence=[],
        CurrentRequestedProcedureEvidenceSequence=[study_pointer(one) for one in rejected],
        ValueType="CONTAINER",
        ConceptNameCodeSequence=[coded(*codes.REJECTED)],
        ContinuityOfContent="SEPARATE",
        ContentTemplateSequence=[item(MappingResource="DCMR", TemplateIdentifier="2010")],
        ContentSequence=content,
    )
    return finish(note, header, site, uid.ExplicitVRLittleEndian)
