"""The functions that a script or a notebook calls. The command line calls them too. Importing this loads nothing."""
