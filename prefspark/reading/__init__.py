"""From a path or a catalog name to a table, whatever way its files were saved."""
