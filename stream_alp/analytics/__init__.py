"""What the console derives from the state: label search, review ranking and the overview."""
