CREATE TABLE conversations (
    id TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    title TEXT NOT NULL,
    options TEXT NOT NULL, -- JSON
    updated_us INTEGER NOT NULL
) STRICT;

CREATE INDEX latest_conversations ON conversations (workspace, updated_us);

CREATE TABLE entries (
    conversation TEXT NOT NULL,
    place INTEGER NOT NULL, -- from 0
    entry TEXT NOT NULL, -- JSON
    PRIMARY KEY (conversation, place)
) STRICT;
