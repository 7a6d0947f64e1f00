"""A real photograph for the demo and the checks: scikit-image's healthy left eye (CC0)."""

from importlib.resources import files

from pydicom import Dataset, FileMetaDataset, uid

from retigon_node.dicom.build import item, jpeg_pixels, new_uid
from retigon_node.images import Photo, decode, open_image


def sample_jpeg() -> bytes:
    return files("skimage").joinpath("data/retina.jpg").read_bytes()


def sample_photo() -> Photo:
    return decode(open_image(sample_jpeg()))


def as_camera_sends(jpeg: bytes, **attributes: object) -> Dataset:
    """A baseline JPEG as an Ophthalmic Photography object in a study of its own. `attributes` prevail."""
    dataset = item(
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=uid.OphthalmicPhotography8BitImageStorage,
        SOPInstanceUID=new_uid(),
        SeriesInstanceUID=new_uid(),
        StudyInstanceUID=new_uid(),
        PatientID="DEMO-1",
        PatientName="Demo^Patient",
        StudyDate="20270102",
        StudyTime="093000",
        Modality="OP",
        ImageType=["ORIGINAL", "PRIMARY"],
        ImageLaterality="L",
        StationName="DEMO",
        NumberOfFrames=1,
    )
    dataset.update(jpeg_pixels(jpeg, *open_image(jpeg).size))
    dataset.update(item(**attributes))
    dataset.file_meta = FileMetaDataset(item(TransferSyntaxUID=uid.JPEGBaseline8Bit))
    return dataset
