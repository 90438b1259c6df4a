"""What any program needs from its system: safe files, worker processes and progress bars."""
