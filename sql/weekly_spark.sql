-- A week's maintenance of one table, in Spark's dialect. Put your own names in place of lake, sales and orders.
--   icewright run --config lake.toml -f sql/weekly_spark.sql

CALL lake.system.rewrite_data_files(
    table => 'sales.orders',
    options => map('partial-progress.enabled', 'true', 'verify', 'checksum'));
CALL lake.system.rewrite_position_delete_files('sales.orders');
CALL lake.system.rewrite_manifests('sales.orders');
CALL lake.system.compute_table_stats('sales.orders');

-- A week of time travel stays.
CALL lake.system.expire_snapshots(table => 'sales.orders', older_than => now() - interval '7 days');

-- The threshold must be longer than the longest write to the table.
CALL lake.system.remove_orphan_files(table => 'sales.orders', older_than => now() - interval '7 days');
