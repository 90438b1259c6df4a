"""The contract for correctors of images, and the scans that they work on."""
