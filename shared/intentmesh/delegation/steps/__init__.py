"""The steps of a delegation, in their order: admit, plan, claim, execute, record."""
