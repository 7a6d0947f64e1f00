"""Writes 0001.zip, a backup made by release 0.1.0.

Run it from a checkout of that release: FILE [DATABASE_URL].
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from retigon_node.model.bundle import FILES, load_bundle, write_manifest
from retigon_node.records import Outcome
from tests.rig.node import Node
from tests.rig.pacs import Pacs
from tests.rig.photographs import ImageFilter, jpeg, photograph, retina


def camera(folder, station, **change):
    shipped, bundle = load_bundle(), folder / station
    bundle.mkdir()
    for file in FILES:
        (bundle / file).symlink_to(shipped.folder / file)
    thresholds = shipped.manifest.thresholds.model_copy(update=change)
    write_manifest(bundle, shipped.manifest.model_copy(update={"thresholds": thresholds}))
    return {"station": station, "bundle": bundle}


def shot(number, *, blur=0, quality=70, **attributes):
    image = retina(420).rotate(4 * number - 20).filter(ImageFilter.GaussianBlur(blur))
    own = {"PatientID": f"P{number}", "PatientName": f"Müller{number}^Anna", "PatientBirthDate": "19600412"}
    uids = {"StudyInstanceUID": f"1.2.{number}", "SOPInstanceUID": f"1.3.{number}"}
    return photograph(jpeg(image, quality=quality), **own | uids | attributes)


def main(file, database_url=None):
    from retigon_node.worker.summaries import summarise_next

    def settle():
        node.work()
        while summarise_next(node.store, node.settings, node.worker.site):
            pass
        node.deliver()

    folder, pacs, suspects = Path(tempfile.mkdtemp()), Pacs().start(), {"StationName": "SUSPECTS"}
    cameras = [
        camera(folder, "SUSPECTS", decision=0.0001, entropy=1, unfamiliarity=99),
        camera(folder, "UNSURE", unfamiliarity=0.001),
    ]
    to = [pacs.destination(send=["sr", "pdf"])]
    node = Node(
        folder / "node", destinations=to, cameras=cameras, pdf_quiet_seconds=0, database_url=database_url
    )
    node.add_user("ann")
    node.work(shot(1), shot(2, StationName="UNSURE"), shot(3, **suspects), shot(4), shot(5, blur=6))
    node.work(shot(6, **suspects), shot(3, PatientID="P7", StudyInstanceUID="1.2.7", **suspects))
    node.work(shot(8), shot(8, quality=72), silent=True)
    settle()
    node.sign(2, Outcome.GLAUCOMA_SUSPECTED, comment="Notch below.")
    node.sign(4, Outcome.GLAUCOMA_SUSPECTED)
    node.cli("review", "referred", "6", "Rang twice.")
    settle()
    node.cli("review", "referred", "2", "Booked for Tuesday.")
    node.cli("cases", "withdraw", "4", "--reason", "Wrong patient.")
    node.sign(6, Outcome.GLAUCOMA_SUSPECTED)
    settle()
    pacs.answer = lambda _: 0xA700
    node.configure(pdf_quiet_seconds=3600)
    node.work(shot(10))
    node.couriers[0].send_due()
    node.sign(1, Outcome.GLAUCOMA_SUSPECTED)
    node.receive(shot(11))
    seen = {"cases": node.json("cases", "list"), "archive": [one.SOPInstanceUID for one in pacs.objects()]}
    node.cli("backup", backup := folder / "backup")
    (backup / "seen.json").write_text(json.dumps(seen))
    shutil.make_archive(str(Path(file).with_suffix("")), "zip", backup)
    print(node.config)
    node.close()
    pacs.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
