"""How objects reach the spool. Each way in has a folder, and writes each object as a `spool.Upload`."""
