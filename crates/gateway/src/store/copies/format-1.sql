-- A released format is never edited. A change is a new file, listed in the Schema.

-- The contents of files, cut into pieces.
CREATE TABLE pieces (
  hash    BLOB PRIMARY KEY,  -- BLAKE3
  body    INTEGER NOT NULL,
  size    INTEGER NOT NULL,
  seen_us INTEGER NOT NULL   -- when a worker last sent it
) STRICT, WITHOUT ROWID;

CREATE TABLE bodies (id INTEGER PRIMARY KEY, bytes BLOB NOT NULL) STRICT;

-- The last picture of each tree. It is a cache: a migration may empty it.
CREATE TABLE folders (
  tree     INTEGER NOT NULL,
  is_mark  INTEGER NOT NULL, -- 1 for what a sandbox's diff starts from
  path     BLOB NOT NULL,
  left_out TEXT,             -- a line for each entry that has no copy
  listing  BLOB NOT NULL,    -- a protocol message
  PRIMARY KEY (tree, is_mark, path)
) STRICT;
