"""Run files: writing them one result at a time, and reading them as a DataFrame."""
