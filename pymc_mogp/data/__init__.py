"""Users' data: read, checked, matched by name and sorted."""
