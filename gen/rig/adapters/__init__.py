"""Everything that depends on a release's or a connector's internals."""
