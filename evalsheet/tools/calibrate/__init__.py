"""`calibrate`: measures the judge against people's labels."""
