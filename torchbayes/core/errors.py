"""The errors and the warning that torchbayes gives."""


class InputError(ValueError):
    """Data or a setting that cannot be used. The message names the cause and the place."""


class NotFittedError(RuntimeError):
    """A model was used before `fit`."""


class ModelWarning(UserWarning):
    """An answer was given, but there is something to know before trusting it."""
