"""Generated machine code. Nothing here knows an operator.

`tracer` runs an operator's body on symbolic values (`expr`) that read tensors through `views`. `tiling` cuts the
result into tasks, each a few calls of two kernels: `loop`, for any expression, and `dot`. `jobs` writes their records,
which `driver` runs on all threads. Kernels take shapes and constants as arguments, so a network needs only a few.
"""
