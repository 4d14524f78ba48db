"""Each command's use case, from its input to its result. `cli` only parses the arguments."""


class OptionError(Exception):
    """The options do not fit together, or name a file that cannot be used."""
