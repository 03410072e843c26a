"""What one segment of a series is like, and how it scores."""
