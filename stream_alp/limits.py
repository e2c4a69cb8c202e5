"""Size limits of records and services."""

# Half of a broker's default message size, so that a request that copies an event still fits.
MAX_RECORD_BYTES = 512 * 1024
# A row of a JSON file, with the fields that are not read.
MAX_JSON_ROW_BYTES = 8 * 1024 * 1024
MAX_NAME_CHARACTERS = 512
MAX_CLASSES = 1_000
# Of all class names together, which every request holds.
MAX_CLASS_NAME_BYTES = 256 * 1024
DEAD_LETTER_PREFIX_BYTES = 1024
# A static table as stored. It admits half a million tokens of 256 dimensions.
MAX_TABLE_BYTES = 160 * 1024 * 1024
MAX_TABLE_DIMENSION = 4096
# The words and features that an explanation names, and the size of the event that it explains.
DEFAULT_EXPLANATION_LIMIT, MAX_EXPLANATION_LIMIT = 10, 50
MAX_EXPLAINED_CHARACTERS, MAX_EXPLAINED_FEATURES = 100_000, 5_000
