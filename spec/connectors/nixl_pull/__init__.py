"""NixlConnector in pull mode: P pins a request's blocks under a lease, and D reads them."""
