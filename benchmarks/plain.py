"""The baselines, written as the libraries' examples suggest: `listen PORT PACS_PORT`, or `orthanc URL`.

Both use the node's own weights and preprocessing, in eager float32, one photograph at a time.
"""

import io
import queue
import sys
import time

import numpy as np
import requests
from highdicom import sr
from pydicom import dcmread, uid
from pydicom.pixels import pixel_array
from pydicom.sr.coding import Code
from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, evt

from retigon_node.images import WORKING_SIDE, working_photo
from retigon_node.model.bundle import load_bundle
from retigon_node.model.pipeline import Model
from retigon_node.reports import codes
from tests.rig.eager import Eager

NO_OUTLINE = ((0.0, 0.0), (1.0, 1.0))


def report_on(model, source):
    [finding] = model.examine([working_photo(pixel_array(source, decoding_plugin="pillow"), WORKING_SIDE)])
    for keyword in ("PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID"):
        source.setdefault(keyword, "")
    on = sr.SourceImageForRegion.from_source_image(source)
    group = sr.PlanarROIMeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(uid.generate_uid(), "disc"),
        referenced_region=sr.ImageRegion(
            "POLYLINE", np.array(finding.disc.outline if finding.disc else NO_OUTLINE), on
        ),
        measurements=[
            sr.Measurement(Code(*name), getattr(finding, field) or 0, Code(*unit))
            for field, (name, unit) in codes.MEASUREMENTS.items()
        ],
    )
    device = sr.ObserverContext(Code(*codes.DEVICE), sr.DeviceObserverIdentifyingAttributes("1.2.3"))
    content = sr.MeasurementReport(
        sr.ObservationContext(observer_device_context=device), Code(*codes.PROCEDURE), [group]
    )
    return sr.ComprehensiveSR([source], content[0], uid.generate_uid(), 1, uid.generate_uid(), 1, "plain")


def listen(model, port, pacs_port):
    waiting, entity = queue.Queue(), AE("PLAIN")

    def store(event):
        dataset = event.dataset
        dataset.file_meta = event.file_meta
        waiting.put(dataset)
        return 0

    entity.add_supported_context(uid.OphthalmicPhotography8BitImageStorage, ALL_TRANSFER_SYNTAXES)
    entity.add_requested_context(uid.ComprehensiveSRStorage)
    entity.start_server(("127.0.0.1", int(port)), block=False, evt_handlers=[(evt.EVT_C_STORE, store)])
    print("ready", flush=True)
    while True:
        report = report_on(model, waiting.get())
        association = entity.associate("127.0.0.1", int(pacs_port), ae_title="PACS")
        association.send_c_store(report)
        association.release()


def orthanc(model, url):
    http, seen = requests.Session(), 0
    print("ready", flush=True)
    while True:
        changes = http.get(f"{url}/changes", params={"since": seen}).json()
        seen = changes["Last"]
        for change in (change for change in changes["Changes"] if change["ChangeType"] == "NewInstance"):
            source = dcmread(io.BytesIO(http.get(f"{url}{change['Path']}/file").content))
            if source.Modality == "OP":
                report_on(model, source).save_as(report := io.BytesIO())
                stored = http.post(f"{url}/instances", report.getvalue()).json()["ID"]
                http.post(f"{url}/modalities/SINK/store", json={"Resources": [stored], "Synchronous": False})
        if not changes["Changes"]:
            time.sleep(0.01)


if __name__ == "__main__":
    {"listen": listen, "orthanc": orthanc}[sys.argv[1]](Model(load_bundle(), Eager()), *sys.argv[2:])
