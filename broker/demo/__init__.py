"""`broker demo`: Acme, an imaginary company, with scripted agents and a real broker."""
