"""NixlPushConnector: D registers its blocks with P, whose writer thread writes into them."""
