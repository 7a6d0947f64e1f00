"""The transport of each kind of destination. Each is imported only by a node that has such a destination."""

from retigon_node.delivery.transport import Transport
from retigon_node.settings import Settings
from retigon_node.settings.destinations import (
    Destination,
    DimseDestination,
    FhirDestination,
    Hl7Destination,
    StowDestination,
)


def transport_for(settings: Settings, destination: Destination) -> Transport:
    match destination:
        case DimseDestination():
            from retigon_node.delivery.dimse import CStore

            return CStore(settings.listener.ae_title, destination)
        case StowDestination():
            from retigon_node.delivery.stow import Stow

            return Stow(destination)
        case Hl7Destination():
            from retigon_node.delivery.mllp import Mllp

            return Mllp(destination)
        case FhirDestination():
            from retigon_node.delivery.fhir import Fhir

            return Fhir(destination)
