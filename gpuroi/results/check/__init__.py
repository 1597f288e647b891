"""A folder's own error, from points that somebody has answered."""
