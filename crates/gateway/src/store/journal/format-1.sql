-- A released format is never edited. A change is a new file, listed in the Schema.

CREATE TABLE workspaces (
  id           INTEGER PRIMARY KEY,
  path         TEXT NOT NULL UNIQUE,
  retention_us INTEGER              -- NULL for the default, 0 for ever
) STRICT;

CREATE TABLE calls (
  seq          INTEGER PRIMARY KEY, -- the order of arrival
  id           INTEGER NOT NULL,    -- time_us, then 11 random bits
  time_us      INTEGER NOT NULL,    -- since 1970, UTC
  workspace    INTEGER NOT NULL,
  writer       TEXT NOT NULL,       -- the lease of the process that has the call
  agent        TEXT,
  caller       TEXT NOT NULL,
  conversation TEXT,
  parent       INTEGER,
  tool         TEXT NOT NULL,
  runtime      TEXT,
  cwd          TEXT,
  path         TEXT,                -- the file that the call names
  decision     TEXT NOT NULL,
  decided_by   TEXT NOT NULL,
  status       TEXT NOT NULL,
  exit_code    INTEGER,
  duration_us  INTEGER,
  error        TEXT,
  params       TEXT NOT NULL,       -- JSON
  output       TEXT
) STRICT;

CREATE INDEX calls_by_time ON calls (workspace, time_us);
