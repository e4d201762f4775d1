"""Starting Spark, its settings, and where intermediate tables go."""
