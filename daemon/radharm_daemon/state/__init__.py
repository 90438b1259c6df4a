"""What a node keeps in its state folder: the spool of files, and the database with all its queries."""
