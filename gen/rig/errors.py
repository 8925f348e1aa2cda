"""Failures that say nothing about the connector."""


class RigError(BaseException):
    """The rig cannot do its job. Not an Exception, which connectors would catch and carry on."""


class WindowMissed(RigError):
    """The events of a test did not come in the order that it is about."""
