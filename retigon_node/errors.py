"""Errors whose message is written for the person who has to fix the cause."""


class RetigonError(Exception):
    """Root of the errors that the commands print without a traceback."""


class ConfigError(RetigonError):
    """The configuration, or an argument of a command, is wrong."""

    @classmethod
    def cannot_listen(cls, section: str, host: str, port: int, error: OSError) -> ConfigError:
        fix = f"Stop the program that uses the port, or change {section}.host or {section}.port."
        return cls(f"Cannot listen on {host}:{port}: {error.strerror}. {fix}")


class BundleError(RetigonError):
    """A model bundle is missing, damaged or of an unknown format."""


class DeviceError(RetigonError):
    """The networks cannot be prepared for the chosen device."""


class StoreError(RetigonError):
    """The database or the data directory cannot be used."""


class DiskFullError(StoreError):
    """Free space is below the configured reserve."""


class NotFoundError(RetigonError):
    """No such case."""


class UnreadableError(RetigonError):
    """A file is not an image or a DICOM object that can be identified."""


class UnsupportedClassError(UnreadableError):
    """A DICOM object that is no photograph."""


class UndecodableError(RetigonError):
    """Pixels are damaged, or past a limit."""


class TableError(RetigonError):
    """A table of photographs cannot be used as it is."""


class RefusedError(RetigonError):
    """The request conflicts with a rule, or with what someone else has just done."""


class PeerError(RetigonError):
    """A peer cannot be reached, or will not talk to this node."""


class DamagedFileError(RetigonError):
    """A stored file is missing or no longer has its checksum."""
