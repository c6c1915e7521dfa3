"""How far a prediction can be from that of the best model of its class."""
