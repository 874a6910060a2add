# Written by: python -m servesim.calibration.shipped
format: 1
memory_pj: 165.7
flop_pj: 2.28
link_pj: 250.0
knee: 2.35
width: 0.19
