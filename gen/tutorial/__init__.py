"""A small connector that obeys the contract, to read and to copy: see docs/your-connector.md."""
