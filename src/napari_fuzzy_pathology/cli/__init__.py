"""The fuzzy-pathology command: arguments, progress bars and exit codes."""
