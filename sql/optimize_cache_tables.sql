-- Maintains control tables. From the repository's root:
--   icewright run --config sql/icewright.toml -f sql/optimize_cache_tables.sql

-- Every default, on the embedded data source.
CALL OPTIMIZE_LAKEHOUSE_ACCELERATOR_CACHE_TABLES();

-- Statistics too. Orphans from before 10 January 2025 go, and snapshots from before 20 January.
CALL OPTIMIZE_LAKEHOUSE_ACCELERATOR_CACHE_TABLES('test_database', 'test_data_source',
    true, true, true, true, '10-01-2025 12:13:14', true, '20-01-2025 12:13:14', null);

-- The last 10 snapshots stay, however old they are.
CALL OPTIMIZE_LAKEHOUSE_ACCELERATOR_CACHE_TABLES('test_database', 'test_data_source',
    true, true, true, true, '10-01-2025 12:13:14', true, null, 10);

-- Statistics, compaction and manifests. No file is deleted.
CALL OPTIMIZE_LAKEHOUSE_ACCELERATOR_CACHE_TABLES('test_database', 'test_data_source',
    true, true, true, false, null, false, null, null);
