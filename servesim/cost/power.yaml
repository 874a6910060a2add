# Written by: python -m servesim.calibration.shipped
format: 1
memory_pj: 178.5
flop_pj: 2.397
link_pj: 80.26
knee: 2.257
width: 0.2031
