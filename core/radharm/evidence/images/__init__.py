"""Whether image correctors helped, scored on pairs of scans."""
