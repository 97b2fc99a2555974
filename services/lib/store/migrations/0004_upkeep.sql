-- Keeps the cost of upkeep flat as history grows.

-- Rows of batches stay for good, and only a few at a time have anything left to delete.
CREATE INDEX batch_to_clear ON batch (id) WHERE state = 'retired' AND cleared < total;
CREATE INDEX batch_to_purge ON batch (id) WHERE state = 'purged' AND purged < greatest(total, 1);

-- Workunits that were retried have no number, so they are cleared and purged by id, before the others.
CREATE INDEX workunit_retried ON workunit (batch_id, id) WHERE number IS NULL;
ALTER TABLE batch ADD COLUMN last_retried_cleared bigint NOT NULL DEFAULT 0;

-- Sends and reports leave dead entries where the next ones look first. By default a fifth of all rows would have to
-- die before any is removed.
ALTER TABLE workunit SET (autovacuum_vacuum_scale_factor = 0.05);
ALTER TABLE result SET (autovacuum_vacuum_scale_factor = 0.05);

-- The status page counts the day's newcomers.
CREATE INDEX host_by_creation ON host (created_at);
