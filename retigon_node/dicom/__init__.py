"""Headers, pixels and associations."""

from pydicom import config

# Equipment sends invalid values that a result must repeat exactly, and the warnings would quote names.
config.settings.reading_validation_mode = config.IGNORE
config.settings.writing_validation_mode = config.IGNORE
