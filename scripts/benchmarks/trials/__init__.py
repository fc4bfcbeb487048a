"""The parts of `scripts/bounds`.

Each trial drives Pegel past one of its bounds, while well-behaved callers must still be served in time. Pegel
is killed if its resident memory passes the trial's cap. Of its bounds, only the timeouts are shortened.
"""
