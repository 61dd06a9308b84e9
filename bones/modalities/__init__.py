"""One folder for each kind of instance. docs/architecture.md describes what a modality provides."""
