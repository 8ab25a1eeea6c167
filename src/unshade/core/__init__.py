"""Types and helpers that depend on no model and no codec."""
