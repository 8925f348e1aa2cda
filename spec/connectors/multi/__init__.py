"""MultiConnector on D, with NixlConnector and OffloadingConnector as its children."""
