"""The mesh as Lambda functions, and access to a deployed stack."""
