"""The parts of a run's report that show images: outlines, and what image correctors did."""
