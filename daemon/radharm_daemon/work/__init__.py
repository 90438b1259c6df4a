"""From the spool to delivered results. `engine` takes the steps in turn."""
