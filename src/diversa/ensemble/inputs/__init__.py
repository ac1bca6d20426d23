"""The members' predictions and the labels in memory, checked once."""
