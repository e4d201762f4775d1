"""Expert consensus by ordered weighted averaging (Sohail et al.), in native Spark."""
