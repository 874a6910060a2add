format: 1
values: {}
