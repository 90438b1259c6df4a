"""What an administrator has a node do: retry, dismiss, fetch and back up. `cli` calls these."""
