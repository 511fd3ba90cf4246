-- Frozen: what a toolgate of format 1 wrote.
PRAGMA user_version = 1;
CREATE TABLE conversations (id TEXT PRIMARY KEY, workspace TEXT NOT NULL, title TEXT NOT NULL, options TEXT NOT NULL, updated_us INTEGER NOT NULL) STRICT;
CREATE INDEX latest_conversations ON conversations (workspace, updated_us);
CREATE TABLE entries (conversation TEXT NOT NULL, place INTEGER NOT NULL, entry TEXT NOT NULL, PRIMARY KEY (conversation, place)) STRICT;
INSERT INTO conversations VALUES ('ef7000a9d5437923', 'WORKSPACE', 'List it', '{"agent":null,"model":null,"cwd":null,"tools_off":["patch"]}', 1780000000000000);
INSERT INTO entries VALUES
('ef7000a9d5437923', 0, '{"type":"user","text":"List it"}'),
('ef7000a9d5437923', 1, '{"type":"answer","model":"url/m","blocks":[{"type":"reasoning","text":"Hm.","native":"reasoning_content"},{"type":"text","text":"Yes."},{"type":"call","call":"ff7000a9d5437923","id":"c1","tool":"exec","arguments":"{\"command\":\"ls\"}"}]}'),
('ef7000a9d5437923', 2, '{"type":"outcome","call":"ff7000a9d5437923","text":"listing","is_error":false,"exit_code":0,"room":200}'),
('ef7000a9d5437923', 3, '{"type":"notice","text":"Stopped.","is_error":false}'),
('ef7000a9d5437923', 4, '{"type":"undone","call":"ff7000a9d5437923","text":"Undone"}');
