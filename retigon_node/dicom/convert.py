"""Re-encodes an object for an archive that does not take it as it is stored."""

from pydicom import DataElement, Dataset
from pydicom.config import IGNORE
from pydicom.datadict import DicomDictionary
from pydicom.dataelem import RawDataElement
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset
from pydicom.valuerep import CUSTOMIZABLE_CHARSET_VR

from retigon_node.dicom.parse import parse_stored


def keep_bytes(dataset: Dataset) -> None:
    """Stop pydicom from decoding a parsed data set's text and encoding it again, which can change it."""
    for tag in list(dataset.keys()):
        element = dataset.get_item(tag)
        vr = element.VR or DicomDictionary.get(tag, ("UN",))[0]
        if vr in CUSTOMIZABLE_CHARSET_VR and isinstance(element, RawDataElement):
            dataset[tag] = DataElement(tag, vr, element.value, validation_mode=IGNORE)
        elif vr == "SQ":
            for item in dataset[tag].value:
                keep_bytes(item)


def uncompressed(data: bytes, *, implicit: bool) -> bytes:
    """A file's data set in Little Endian, with the same text bytes and the same SOP Instance UID."""
    dataset = parse_stored(data)
    keep_bytes(dataset)
    if dataset.file_meta.TransferSyntaxUID.is_compressed:
        dataset.decompress(generate_instance_uid=False, decoding_plugin="pillow")
    stream = DicomBytesIO()
    stream.is_implicit_VR, stream.is_little_endian = implicit, True
    write_dataset(stream, dataset)
    return stream.getvalue()
