"""Jobs: which steps to do, on which inputs, and keeping their results as a run."""
