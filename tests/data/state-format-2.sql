-- A state database of format 2. Every later release must open it whole, so this file never changes.
CREATE TABLE icewright_migrations (version BIGINT PRIMARY KEY);
CREATE TABLE icewright_users (name TEXT PRIMARY KEY, salt TEXT NOT NULL, salted_password TEXT NOT NULL, iterations BIGINT NOT NULL, admin BIGINT NOT NULL);
CREATE TABLE icewright_leases (name TEXT PRIMARY KEY, holder TEXT NOT NULL, expires_ms BIGINT NOT NULL);
CREATE TABLE icewright_outcomes (name TEXT PRIMARY KEY, last_success_ms BIGINT NOT NULL, failures BIGINT NOT NULL);
CREATE TABLE icewright_documents (kind TEXT NOT NULL, name TEXT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (kind, name));
CREATE TABLE icewright_history (end_ms BIGINT NOT NULL, table_name TEXT NOT NULL, body TEXT NOT NULL);
CREATE INDEX icewright_history_by_time ON icewright_history (end_ms);
INSERT INTO icewright_migrations VALUES (1), (2);
INSERT INTO icewright_users VALUES ('admin', 'c2FsdA==', 'c2FsdGVk', 4096, 1);
INSERT INTO icewright_leases VALUES ('table', 'holder', 100);
INSERT INTO icewright_outcomes VALUES ('lake.a.b', 1700000000000, 2);
INSERT INTO icewright_documents VALUES ('switch', '', 'true');
INSERT INTO icewright_documents VALUES ('setting', 'swap.max_disk_mb', '"7"');
INSERT INTO icewright_documents VALUES ('resource group', 'bulk', '{"threads":1,"memory_mb":64}');
INSERT INTO icewright_documents VALUES ('policy', 'schema lake.a', '{"enabled":true,"operations":["compact"],"max_rewrite_mb_per_run":9,"resource_group":"bulk","merge_frequency":"high","snapshot_retention_days":2,"orphan_retention_days":14}');
INSERT INTO icewright_documents VALUES ('schedule', 'lake.a.b', '{"policy":null,"merged_snapshot_id":5,"merged_ms":1000,"expired_ms":2000,"orphans_ms":3000,"retry_ms":0,"failures_in_a_row":2,"last_error":"why"}');
INSERT INTO icewright_history VALUES (20, 'b', '{"catalog":"lake","schema":"a","table":"b","operation":"compact","trigger":"policy","start_ms":10,"end_ms":20,"failed":false,"tally":{"read_data_files":5,"added_data_files":1,"read_bytes":99,"failed_data_files":0,"deleted_files":0},"details":"5 files into 1","job_id":3,"user":null,"snapshot_before":4,"snapshot_after":5}');
