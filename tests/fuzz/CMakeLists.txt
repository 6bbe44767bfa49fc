# Harnesses for the parsers.
