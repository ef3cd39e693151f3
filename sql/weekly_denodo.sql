-- A week's maintenance of a whole data source, in Denodo's dialect. Put your own two names in place of these.
--   icewright run --config lake.toml -f sql/weekly_denodo.sql

-- The control tables, with every default.
CALL OPTIMIZE_LAKEHOUSE_ACCELERATOR_CACHE_TABLES('admin_denodo_mpp', 'embedded_mpp');

-- A failed table, or no table at all, now ends the script with an error.
SET icewright.fail_on_error = on;

-- All other tables. A week of time travel stays.
CALL OPTIMIZE_LAKEHOUSE_ACCELERATOR_ICEBERG_VIEWS('admin_denodo_mpp', 'embedded_mpp',
    compute_stats => true,
    remove_orphan_files_older_than => now() - interval '7 days',
    remove_snapshots_older_than => now() - interval '7 days');
