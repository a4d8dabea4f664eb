# The library behind the Python package.
