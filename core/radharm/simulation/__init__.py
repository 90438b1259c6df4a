"""A simulated two-scanner CT or PET/CT study, for the demo and tests. No value in it comes from a person."""

from radharm.simulation.pet import PET_SCANNERS, PetScan, PetScanner
from radharm.simulation.scanner import SCANNERS, Scanner
from radharm.simulation.study import Patient, write_study

__all__ = ["PET_SCANNERS", "SCANNERS", "Patient", "PetScan", "PetScanner", "Scanner", "write_study"]
