"""From the transport system to the maps between its inputs and the readings."""
