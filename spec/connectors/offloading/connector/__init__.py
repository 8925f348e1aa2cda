"""OffloadingConnector, for any spec to put in an engine. It declares no action and no release."""
