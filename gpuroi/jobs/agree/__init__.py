"""`gpuroi agree`: one of our columns against a reader's table."""
