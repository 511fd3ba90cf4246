-- Entries may now be of kinds that format 1 lacks, such as summaries.
ALTER TABLE conversations ADD COLUMN extras TEXT NOT NULL DEFAULT '{}'; -- JSON
