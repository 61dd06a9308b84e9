"""One folder for each kind of instance. docs/architecture.md says what such a folder brings."""
