"""Cases of single operators, with ONNX Runtime's outputs as the right ones.

`case.py` describes a case. Each module in `families` has a list of them, `CASES`.
"""
