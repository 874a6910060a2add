# Written by: python -m servesim.calibration.shipped
format: 1
memory_pj: 178.7
flop_pj: 2.353
link_pj: 80.25
knee: 2.267
width: 0.2075
