PRAGMA journal_mode = WAL;
PRAGMA user_version = 1;
CREATE TABLE workspaces (id INTEGER PRIMARY KEY, path TEXT NOT NULL UNIQUE, retention_us INTEGER) STRICT;
CREATE TABLE calls (seq INTEGER PRIMARY KEY, id INTEGER NOT NULL, time_us INTEGER NOT NULL, workspace INTEGER NOT NULL, writer TEXT NOT NULL, agent TEXT, caller TEXT NOT NULL, conversation TEXT, parent INTEGER, tool TEXT NOT NULL, runtime TEXT, cwd TEXT, path TEXT, decision TEXT NOT NULL, decided_by TEXT NOT NULL, status TEXT NOT NULL, exit_code INTEGER, duration_us INTEGER, error TEXT, params TEXT NOT NULL, output TEXT) STRICT;
CREATE INDEX calls_by_time ON calls (workspace, time_us);
INSERT INTO workspaces VALUES (1, '/project', 0);
INSERT INTO calls VALUES (1, 3645440000000002046, 1780000000000000, 1, '00000000000000aa', 'a', 'http', 'talk', NULL, 'exec', 'sandbox', '/project', NULL, 'allow', 'default', 'done', 0, 1500, NULL, '{"command":"ls"}', 'listing');
INSERT INTO calls VALUES (2, 3645440002048000007, 1780000001000000, 1, '00000000000000aa', NULL, 'http', NULL, 3645440000000002046, 'write', 'sandbox', '/project', '/project/a', 'allow', 'default', 'running', NULL, NULL, NULL, '{"path":"a","content":""}', NULL);
