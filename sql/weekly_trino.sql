-- A week's maintenance of one table, in Trino's dialect. Put your own names in place of lake, sales and orders.
--   icewright run --config lake.toml -f sql/weekly_trino.sql

USE lake.sales;

ALTER TABLE orders EXECUTE optimize(file_size_threshold => '128MB');
ALTER TABLE orders EXECUTE optimize_manifests;
ANALYZE orders;

-- A week of time travel stays.
ALTER TABLE orders EXECUTE expire_snapshots(retention_threshold => '7d');

-- The threshold must be longer than the longest write to the table.
ALTER TABLE orders EXECUTE remove_orphan_files(retention_threshold => '7d');
