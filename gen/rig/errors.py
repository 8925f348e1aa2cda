"""Failures that say nothing about the connector."""


class RigError(BaseException):
    """The rig cannot do its job. Not an Exception, which connectors would catch and carry on."""


class OutOfDate(RigError):
    """vLLM has changed something that the rig copies or stands in for."""

    def __str__(self) -> str:
        return f"the rig is out of date: {super().__str__()}"


class WindowMissed(RigError):
    """The events of a test did not come in the order that it is about."""


class NotExercised(BaseException):
    """A test of the contract cannot get to what it is about on this connector."""


def check_choice(setting: str, value: object, *choices: object) -> None:
    if value not in choices:
        raise RigError(f"{setting} is one of {', '.join(map(repr, choices))}, not {value!r}")
