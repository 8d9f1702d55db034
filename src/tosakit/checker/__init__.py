"""Checks a whole graph, and turns it into the program that the runtime executes."""

from tosakit.checker.blocks import analyse, in_order
from tosakit.checker.program import Program, Routine
from tosakit.checker.reports import Report, check, report

__all__ = ["Program", "Report", "Routine", "analyse", "check", "in_order", "report"]
