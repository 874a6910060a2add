# Written by: python -m servesim.calibration.shipped
format: 1
memory_pj: 170.4
flop_pj: 2.571
link_pj: 80.18
knee: 2.322
width: 0.1275
