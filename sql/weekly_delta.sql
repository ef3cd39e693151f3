-- A week's maintenance of one Iceberg table, in Delta's dialect. Put your own names in place of lake, sales and orders.
--   icewright run --config lake.toml -f sql/weekly_delta.sql

-- Add ZORDER BY (a, b) to cluster the rows by the columns that queries filter on. That rewrites every file.
OPTIMIZE lake.sales.orders;

-- A week of time travel stays. The time must be longer than the longest write to the table.
VACUUM lake.sales.orders RETAIN 168 HOURS;
