"""The store's adapters for SQLite and for AWS. Hosts start at `opening.open_store`."""
