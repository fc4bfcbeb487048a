-- Times are microseconds since the Unix epoch. Amounts are units of 10^-9 of their currency.

-- JSON values: the key of all hashes, and the names of the meters.
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;

-- A log of counter states. Replayed in order, it gives the counters.
CREATE TABLE counters (id INTEGER PRIMARY KEY, checksum INTEGER NOT NULL, changes BLOB NOT NULL) STRICT;

CREATE TABLE records (
    kind TEXT NOT NULL,
    key TEXT NOT NULL,
    version INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    value BLOB NOT NULL,
    PRIMARY KEY (kind, key)
) STRICT;
CREATE INDEX records_by_expiry ON records (expires_at);

CREATE TABLE ledger (
    time INTEGER NOT NULL,
    id INTEGER NOT NULL,
    caller TEXT NOT NULL,
    user TEXT NOT NULL,
    model TEXT NOT NULL,
    currency TEXT NOT NULL,
    amount INTEGER NOT NULL,
    measured INTEGER NOT NULL,
    input INTEGER NOT NULL,
    cached_input INTEGER NOT NULL,
    cache_write INTEGER NOT NULL,
    cache_write_1h INTEGER NOT NULL,
    audio_input INTEGER NOT NULL,
    output INTEGER NOT NULL,
    reasoning INTEGER NOT NULL,
    audio_output INTEGER NOT NULL,
    image_output INTEGER NOT NULL,
    searches INTEGER NOT NULL,
    PRIMARY KEY (time, id)
) STRICT, WITHOUT ROWID;
-- The hour comes first, so that a commit touches only the few pages of the current one.
CREATE INDEX ledger_by_caller ON ledger (time / 3600000000, caller, time, id);
