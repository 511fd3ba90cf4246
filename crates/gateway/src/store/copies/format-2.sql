-- A piece is now the first `size` bytes of its body. The versions of a growing file share one body.
CREATE INDEX pieces_by_body ON pieces (body, size);

-- Pieces that failed their hash when they were read. The next worker to start sends them again.
CREATE TABLE damaged (hash BLOB PRIMARY KEY) STRICT, WITHOUT ROWID;

-- Changes to a long listing in `folders`, since that listing was last written whole.
CREATE TABLE amendments (
  tree  INTEGER NOT NULL,
  path  BLOB NOT NULL,
  name  BLOB NOT NULL,
  entry BLOB NOT NULL,       -- a protocol message
  PRIMARY KEY (tree, path, name)
) STRICT, WITHOUT ROWID;

-- Each file of ignore rules that a scan has found; see rules.rs. This is not a cache.
CREATE TABLE ignore_rules (
  path    BLOB PRIMARY KEY,  -- a tree's place, joined with the file's path in that tree
  tree    INTEGER,           -- set only if the file ends with that tree's runtime
  seen    TEXT NOT NULL,
  trusted TEXT NOT NULL,
  edited  BLOB NOT NULL,     -- an 8-byte hash of each line that an agent may have added or removed
  is_stale INTEGER NOT NULL  -- whether an edit went unrecorded, for lack of room
) STRICT;
