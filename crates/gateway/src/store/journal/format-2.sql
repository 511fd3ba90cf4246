-- What calls changed. The contents are in the store of copies.

ALTER TABLE calls ADD COLUMN tree INTEGER;      -- NULL if its changes are not tracked
ALTER TABLE calls ADD COLUMN unsettled INTEGER; -- its tracker, until its changes are stored

CREATE INDEX unsettled_calls ON calls (tree) WHERE unsettled IS NOT NULL;

CREATE TABLE trees (
  id    INTEGER PRIMARY KEY,
  place TEXT NOT NULL,          -- the same for all trees that are the same files
  route TEXT                    -- JSON; NULL for one that ends with its runtime
) STRICT;

-- What one look at a tree found.
CREATE TABLE snapshots (
  id          INTEGER PRIMARY KEY,
  time_us     INTEGER NOT NULL,
  tree        INTEGER NOT NULL,
  tracker     INTEGER NOT NULL,
  attribution TEXT NOT NULL     -- exact, overlapping or late
) STRICT;

CREATE INDEX snapshots_by_time ON snapshots (time_us);

CREATE TABLE changes (
  snapshot INTEGER NOT NULL,
  path     BLOB NOT NULL,
  before   BLOB,                -- see node.rs; NULL for nothing
  after    BLOB,
  PRIMARY KEY (snapshot, path)
) STRICT, WITHOUT ROWID;

-- Calls go by their seq.
CREATE TABLE blame (call INTEGER, snapshot INTEGER, PRIMARY KEY (call, snapshot)) STRICT, WITHOUT ROWID;
CREATE TABLE undos (call INTEGER, undo INTEGER, PRIMARY KEY (call, undo)) STRICT, WITHOUT ROWID;

CREATE INDEX blame_by_snapshot ON blame (snapshot);

CREATE TRIGGER forget_call AFTER DELETE ON calls WHEN old.tree IS NOT NULL BEGIN
  DELETE FROM blame WHERE call = old.seq;
  DELETE FROM undos WHERE call = old.seq;
END;

CREATE TRIGGER forget_snapshot AFTER DELETE ON blame
WHEN NOT EXISTS (SELECT 1 FROM blame WHERE snapshot = old.snapshot) BEGIN
  DELETE FROM changes WHERE snapshot = old.snapshot;
  DELETE FROM snapshots WHERE id = old.snapshot;
END;
