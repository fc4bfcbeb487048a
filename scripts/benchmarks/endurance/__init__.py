"""The parts of `scripts/soak`.

Pegel's calendar runs fast, so that windows, idempotency records and ledger rows expire many times in a run.
"""
