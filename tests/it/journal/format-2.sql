-- A journal in format 2, as toolgate wrote it for one `toolgate run` that changed a file.
PRAGMA journal_mode = WAL;
PRAGMA user_version = 2;
PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE workspaces (
  id           INTEGER PRIMARY KEY,
  path         TEXT NOT NULL UNIQUE,
  retention_us INTEGER              -- NULL for the default, 0 for ever
) STRICT;
INSERT INTO workspaces VALUES(1,'/home/user/project',0);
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
, tree INTEGER, unsettled INTEGER) STRICT;
INSERT INTO calls VALUES(1,3683081041012265598,1798379414556770,1,'9e490a256a15e83f',NULL,'cli',NULL,NULL,'run','sandbox','/home/user/project',NULL,'allow','default','done',0,5300,NULL,'{"argv":["sh","-c","echo new > file"]}',NULL,-2969657231010711533,NULL);
CREATE TABLE trees (
  id    INTEGER PRIMARY KEY,
  place TEXT NOT NULL,          -- the same for all trees that are the same files
  route TEXT                    -- JSON; NULL for one that ends with its runtime
) STRICT;
INSERT INTO trees VALUES(-2969657231010711533,'/home/user/project','{"id":-2969657231010711533,"place":"/home/user/project","is_lasting":true,"runtime":"sandbox","folder":"/home/user/project","bounds":{"file":268435456,"store":8589934592},"skipped":["/home/user/.local/state/toolgate"],"hide":[],"key_files":["/home/user/.config/toolgate/config.json5"],"allow_git_config":null,"user":null,"worker_path":null,"k8s_namespace":null,"writable":["/home/user/project","/home/user/.local/state/toolgate/workspaces","/home/user/.local/state/toolgate/leases","/home/user/project/.git"]}');
CREATE TABLE snapshots (
  id          INTEGER PRIMARY KEY,
  time_us     INTEGER NOT NULL,
  tree        INTEGER NOT NULL,
  tracker     INTEGER NOT NULL,
  attribution TEXT NOT NULL     -- exact, overlapping or late
) STRICT;
INSERT INTO snapshots VALUES(1,1798379414562773,-2969657231010711533,3478016006607747177,'exact');
CREATE TABLE changes (
  snapshot INTEGER NOT NULL,
  path     BLOB NOT NULL,
  before   BLOB,                -- see node.rs; NULL for nothing
  after    BLOB,
  PRIMARY KEY (snapshot, path)
) STRICT, WITHOUT ROWID;
INSERT INTO changes VALUES(1,X'66696c65',X'66a4010000040000000000000087b86a9f9e06007dc88bef0b92d8f046e2795cbdb25c211a4f2326570e2b820c',X'66a4010000040000000000000079d1d8da0b625035cdbfc9d51841030861b9f4cf7c5abbe442a8d13efc352170');
CREATE TABLE blame (call INTEGER, snapshot INTEGER, PRIMARY KEY (call, snapshot)) STRICT, WITHOUT ROWID;
INSERT INTO blame VALUES(1,1);
CREATE TABLE undos (call INTEGER, undo INTEGER, PRIMARY KEY (call, undo)) STRICT, WITHOUT ROWID;
CREATE INDEX calls_by_time ON calls (workspace, time_us);
CREATE INDEX unsettled_calls ON calls (tree) WHERE unsettled IS NOT NULL;
CREATE INDEX snapshots_by_time ON snapshots (time_us);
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
COMMIT;
