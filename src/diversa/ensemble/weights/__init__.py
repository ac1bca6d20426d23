"""What weights do to the members' predictions, and how the best ones are found."""
