"""Reading the spool's new objects into the database, and settling whose they are and which is current."""
