-- Drafts. Each goes by its id, which is also the tree that it started as. None of this is a cache.

-- The trees whose snapshots and contents are never pruned. A migration must keep their rows in `folders`.
CREATE TABLE pinned (tree INTEGER PRIMARY KEY, draft INTEGER NOT NULL) STRICT;

-- What the user was last shown of a draft, and what each apply took from it. Each version has a row for the
-- path `.git`, which stands for its commits.
CREATE TABLE draft_files (
  draft     INTEGER NOT NULL,
  version   INTEGER NOT NULL, -- the id of the apply's call, or 0 for what was shown
  path      BLOB NOT NULL,
  node      BLOB,             -- as the journal encodes it; NULL for nothing
  tip       TEXT,             -- in the row for `.git`, the last of the commits
  is_undone INTEGER NOT NULL DEFAULT 0,
  undo      INTEGER,          -- the id of the last undo or redo of this row
  PRIMARY KEY (draft, version, path)
) STRICT, WITHOUT ROWID;
