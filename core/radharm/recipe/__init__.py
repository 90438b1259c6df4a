"""The one flow behind the command line, the Python API and the node."""
