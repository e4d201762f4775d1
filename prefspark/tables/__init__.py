"""Reading and checking input, and the tables that every model starts from."""
