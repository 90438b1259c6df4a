"""The estimates and maps that several correctors share."""
