"""Starts Icewright and the software that judges it, all on loopback."""
