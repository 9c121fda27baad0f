"""Lowering of dependency graphs and bounded loops to strands and joins, shared by Wiring and HarnessXML."""
