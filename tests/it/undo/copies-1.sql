-- A store of copies in format 1, as toolgate wrote it for a workspace with d/old and node_modules.
PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE pieces (
  hash    BLOB PRIMARY KEY,  -- BLAKE3
  body    INTEGER NOT NULL,
  size    INTEGER NOT NULL,
  seen_us INTEGER NOT NULL   -- when a worker last sent it
) STRICT, WITHOUT ROWID;
INSERT INTO pieces VALUES(X'79b353e42b123b68ea7133da10e0954d72f62789bd2589760857b9aef14e11d0',1,19,1798369830545030);
CREATE TABLE bodies (id INTEGER PRIMARY KEY, bytes BLOB NOT NULL) STRICT;
INSERT INTO bodies VALUES(1,X'73746f72656420627920666f726d617420310a');
CREATE TABLE folders (
  tree     INTEGER NOT NULL,
  is_mark  INTEGER NOT NULL, -- 1 for what a sandbox's diff starts from
  path     BLOB NOT NULL,
  left_out TEXT,             -- a line for each entry that has no copy
  listing  BLOB NOT NULL,    -- a protocol message
  PRIMARY KEY (tree, is_mark, path)
) STRICT;
INSERT INTO folders VALUES(4840114529575410011,0,X'',replace('node_modules (ignored folder)\n','\n',char(10)),X'1a00000002016400ed0300000c6e6f64655f6d6f64756c65730300000000');
INSERT INTO folders VALUES(4840114529575410011,0,X'64',NULL,X'3e00000001036f6c6401a403130179b353e42b123b68ea7133da10e0954d72f62789bd2589760857b9aef14e11d0c3cbe8b2b5e5c1c5e60101cdf9eec4dab793f644');
COMMIT;
PRAGMA user_version = 1;
