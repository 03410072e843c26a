"""What is new in a series that grows."""
