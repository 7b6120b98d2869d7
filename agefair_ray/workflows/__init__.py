"""One module per command. Each workflow is a list of stage calls."""
