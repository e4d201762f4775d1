"""Sample data: a generated catalogue, and the book lists of Sohail et al. (CC BY 4.0)."""
