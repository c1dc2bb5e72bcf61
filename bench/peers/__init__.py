"""The libraries that Halyard is timed beside. Each yields its ways to compute a row, if any."""
