"""From a spec to a run file, and from run files to a DataFrame."""
