"""Objects that come by HTTP, from the page or from a STOW-RS client."""
