"""The CPU time of each thing that is made from a result: `python -m benchmarks.results`."""

import argparse
import time

import cv2

from benchmarks.common import show
from retigon_node.ehr.fhir import transaction
from retigon_node.ehr.oru import oru
from retigon_node.findings import Eye, Outcome
from retigon_node.records import Result
from retigon_node.reports.document import Site
from retigon_node.reports.picture import result_picture
from retigon_node.reports.summary import visit_summary
from retigon_node.settings.advice import Advice
from retigon_node.settings.destinations import FhirDestination, Hl7Destination
from tests.rig.visits import case, photo, visit


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=30)
    repeats = parser.parse_args().repeats
    cv2.setNumThreads(1)
    left, site, advice = case(2, Eye.LEFT, Outcome.NO_GLAUCOMA), Site("2.25.1", "Clinic"), Advice()
    both = visit(case(1, Eye.RIGHT, Outcome.GLAUCOMA_SUSPECTED), left)
    to_hl7 = Hl7Destination(protocol="hl7", name="hl7", host="127.0.0.1", port=2575)
    to_fhir = FhirDestination(protocol="fhir", name="fhir", url="http://127.0.0.1")
    for name, build in {
        "picture, per photograph": lambda: result_picture(
            Result(left.finding), left.header, 0, photo(), site
        ),
        "HL7 message, two eyes": lambda: oru(both, advice, to_hl7, "1"),
        "FHIR transaction, two eyes": lambda: transaction(both, advice, to_fhir),
        "PDF, two eyes": lambda: visit_summary(both, site, advice),
    }.items():
        build()
        started = time.process_time()
        for _ in range(repeats):
            build()
        show(name, 1000 * (time.process_time() - started) / repeats, "ms of CPU")


if __name__ == "__main__":
    main()
