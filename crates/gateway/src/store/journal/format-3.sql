-- Sessions. Both columns are NULL unless an MCP client made the call; see sessions.rs.
ALTER TABLE calls ADD COLUMN session TEXT;
ALTER TABLE calls ADD COLUMN client TEXT;
