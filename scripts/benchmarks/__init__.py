"""The parts of `scripts/bench`.

A server has one worker, pinned to one core. The load and the upstream share another. The figure is the
server's CPU time for each request, since requests a second often measure the load generator. Machines drift
between faster and slower states, so contenders take turns in short rounds and lower quartiles are compared.
"""
