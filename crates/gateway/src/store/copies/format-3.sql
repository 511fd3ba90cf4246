-- Drafts. Each goes by its id, which is also the tree that it started as. None of this is a cache.

-- The trees whose snapshots and contents are never pruned. A migration must keep their rows in `folders`.
CREATE TABLE pinned (tree INTEGER PRIMARY KEY, draft INTEGER NOT NULL) STRICT;

-- What the user was last shown of a draft, and what each apply took from it.
CREATE TABLE draft_versions (
  draft   INTEGER NOT NULL,
  version INTEGER NOT NULL, -- the id of the apply's call, or 0 for what was shown
  tip     TEXT,             -- the last of the commits that went with it
  PRIMARY KEY (draft, version)
) STRICT, WITHOUT ROWID;

CREATE TABLE draft_nodes (
  draft   INTEGER NOT NULL,
  version INTEGER NOT NULL,
  path    BLOB NOT NULL,
  node    BLOB,             -- as the journal encodes it; NULL for nothing
  PRIMARY KEY (draft, version, path)
) STRICT, WITHOUT ROWID;
