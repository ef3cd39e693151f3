-- A state database of format 2. Every later release must open it whole, so this file never changes.
CREATE TABLE icewright_migrations (version BIGINT PRIMARY KEY);
CREATE TABLE icewright_users (name TEXT PRIMARY KEY, salt TEXT NOT NULL, salted_password TEXT NOT NULL, iterations BIGINT NOT NULL, admin BIGINT NOT NULL);
CREATE TABLE icewright_leases (name TEXT PRIMARY KEY, holder TEXT NOT NULL, expires_ms BIGINT NOT NULL);
CREATE TABLE icewright_outcomes (name TEXT PRIMARY KEY, last_success_ms BIGINT NOT NULL, failures BIGINT NOT NULL);
INSERT INTO icewright_migrations VALUES (1), (2);
INSERT INTO icewright_users VALUES ('admin', 'c2FsdA==', 'c2FsdGVk', 4096, 1);
INSERT INTO icewright_leases VALUES ('table', 'holder', 100);
INSERT INTO icewright_outcomes VALUES ('lake.a.b', 1700000000000, 2);
