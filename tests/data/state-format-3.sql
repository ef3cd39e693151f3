-- A state database of format 3. Every later release must open it whole, so this file never changes.
CREATE TABLE icewright_migrations (version BIGINT PRIMARY KEY);
CREATE TABLE icewright_users (name TEXT PRIMARY KEY, id TEXT NOT NULL, verifier TEXT NOT NULL, admin BIGINT NOT NULL);
CREATE TABLE icewright_leases (name TEXT PRIMARY KEY, holder TEXT NOT NULL, expires_ms BIGINT NOT NULL);
CREATE TABLE icewright_outcomes (name TEXT NOT NULL, operation TEXT NOT NULL, last_success_ms BIGINT NOT NULL, last_run_ms BIGINT NOT NULL, failures BIGINT NOT NULL, error TEXT NOT NULL, PRIMARY KEY (name, operation));
CREATE TABLE icewright_documents (kind TEXT NOT NULL, name TEXT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (kind, name));
CREATE TABLE icewright_history (end_ms BIGINT NOT NULL, table_name TEXT NOT NULL, body TEXT NOT NULL);
CREATE INDEX icewright_history_by_time ON icewright_history (end_ms);
INSERT INTO icewright_migrations VALUES (1), (2), (3);
INSERT INTO icewright_users VALUES ('admin', '5b0c1f0e-8d7a-4a51-9f3c-2e6d4b8a7c19', 'SCRAM-SHA-256$4096:c2FsdA==$pDJPdNW4lb6SBic4/4xXGF9rznEdITXt4LsBe5GOK4o=:/uCXMt5tVlIDe5JxsoFXiy4ecf7WZelzVsMSW2SZz1o=', 1);
INSERT INTO icewright_leases VALUES ('table', 'holder', 100);
INSERT INTO icewright_outcomes VALUES ('lake.a.b', 'load', 1700000000000, 1700000000001, 2, 'why');
INSERT INTO icewright_documents VALUES ('switch', '', 'true');
INSERT INTO icewright_documents VALUES ('setting', 'swap.max_disk_mb', '"7"');
INSERT INTO icewright_documents VALUES ('resource group', 'bulk', '{"threads":1,"memory_mb":64}');
INSERT INTO icewright_documents VALUES ('policy', 'schema lake.a', '{"enabled":true,"operations":["compact"],"max_rewrite_mb_per_run":9,"resource_group":"bulk","merge_frequency":"high","snapshot_retention_days":2,"orphan_retention_days":14}');
INSERT INTO icewright_documents VALUES ('schedule', 'lake.a.b', '{"policy":null,"operations":{"compact":{"done_ms":1000,"snapshot_id":5,"retry_ms":0,"failures_in_a_row":2,"last_error":"why"},"manifests":{"done_ms":1000,"snapshot_id":5,"retry_ms":0,"failures_in_a_row":2,"last_error":"why"},"stats":{"done_ms":1000,"snapshot_id":5,"retry_ms":0,"failures_in_a_row":2,"last_error":"why"},"snapshots":{"done_ms":2000,"snapshot_id":5,"retry_ms":0,"failures_in_a_row":2,"last_error":"why"},"orphans":{"done_ms":3000,"snapshot_id":5,"retry_ms":0,"failures_in_a_row":2,"last_error":"why"}}}');
INSERT INTO icewright_history VALUES (20, 'b', '{"catalog":"lake","schema":"a","table":"b","operation":"compact","trigger":"policy","start_ms":10,"end_ms":20,"failed":false,"tally":{"read_data_files":5,"added_data_files":1,"read_bytes":99,"failed_data_files":0,"deleted_files":0},"details":"5 files into 1","job_id":3,"user":null,"snapshot_before":4,"snapshot_after":5}');
