"""Pure functions of a History. Nothing here reads the clock or the network."""
