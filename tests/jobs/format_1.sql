-- A store as makeway f23d7f1 wrote it.
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE files (
            id TEXT PRIMARY KEY,
            filename TEXT NOT NULL,
            purpose TEXT NOT NULL,
            bytes INTEGER NOT NULL,
            created_at INTEGER NOT NULL,
            expires_at INTEGER
        );
CREATE TABLE jobs (
            number INTEGER PRIMARY KEY AUTOINCREMENT,
            id TEXT NOT NULL UNIQUE,
            kind TEXT NOT NULL,
            name TEXT NOT NULL,
            model TEXT NOT NULL,
            model_name TEXT NOT NULL,
            spec TEXT NOT NULL,
            key TEXT,
            input TEXT,
            target TEXT,
            status TEXT NOT NULL,
            times TEXT NOT NULL,
            run INTEGER NOT NULL DEFAULT 0,
            total INTEGER NOT NULL DEFAULT 0,
            done INTEGER NOT NULL DEFAULT 0,
            failed INTEGER NOT NULL DEFAULT 0
        );
INSERT INTO "jobs" VALUES(1,'job_6638e3a2738747b0c','job','rows','scripted','m','{"columns": ["text"], "template": "{text}", "system": null, "fields": {}, "truncate": null, "truncated_for": null, "from_csv": false}',NULL,NULL,NULL,'in_progress','{"created":1798312372,"in_progress":1798312372}',1,3,1,0);
CREATE TABLE results (
            job INTEGER NOT NULL,
            position INTEGER NOT NULL,
            digest BLOB NOT NULL,
            failed INTEGER NOT NULL,
            content TEXT NOT NULL,
            PRIMARY KEY (job, position)
        );
INSERT INTO "results" VALUES(1,0,X'DBEA35BC7F21752194BF49390C6F6A35',0,'{"text": "stored"}');
CREATE TABLE rows (
            job INTEGER NOT NULL,
            position INTEGER NOT NULL,
            digest BLOB NOT NULL,
            content TEXT NOT NULL,
            PRIMARY KEY (job, position)
        );
INSERT INTO "rows" VALUES(1,0,X'DBEA35BC7F21752194BF49390C6F6A35','["a"]');
INSERT INTO "rows" VALUES(1,1,X'2E85C584523161D45710ECE8D438385F','["b"]');
INSERT INTO "rows" VALUES(1,2,X'DD8A9E496BD8C69C5C77DB4C77572FB0','[""]');
CREATE INDEX jobs_by_status ON jobs (status);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobs',1);
COMMIT;
