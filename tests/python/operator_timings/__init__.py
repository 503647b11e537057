"""Single operators, timed on the CPU at a usual size and at ten times the work.

`costly.py` and `sweep.py` have the cases, and `case.py` what they share.
"""
