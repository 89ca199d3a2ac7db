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
INSERT INTO "jobs" VALUES(1,'job_6638f9eeed45353bb','job','running.csv','scripted','m','{"columns": ["id", "text"], "template": "{text}", "system": null, "fields": {}, "truncate": null, "truncated_for": null, "from_csv": true}','b224384e63a9299161c571ea406dc567','ebcc67fb322838b910b61537d7ade6b126ccb9e75d27f5477170da4dffd18085',NULL,'in_progress','{"created":1798318358,"in_progress":1798318358}',1,3,1,0);
INSERT INTO "jobs" VALUES(2,'job_6638f9eeee25c39d7','job','finished.csv','scripted','m','{"columns": ["text"], "template": "{text}", "system": null, "fields": {}, "truncate": null, "truncated_for": null, "from_csv": true}','b61a8b85dc7f48bac005f72c4a7c4617','08ac29116d34f0c19d85f5176a5e3844adfd5111826b59a1455c6bb7023a2d46',NULL,'completed','{"created":1798318358,"in_progress":1798318358,"completed":1798318358}',1,2,2,0);
INSERT INTO "jobs" VALUES(3,'job_6638f9eeeec08f6fd','job','paused.csv','scripted','m','{"columns": ["text"], "template": "{text}", "system": null, "fields": {"choice": ["yes", "no"]}, "truncate": null, "truncated_for": null, "from_csv": true}','3c94e8b65ea32f7c738a5ca809c87b62','06d0171a40243fd0a0ada2f4909e57a0e107b37a712eb73da7f5785ff2efc69a',NULL,'paused','{"created":1798318358,"in_progress":1798318358,"paused":1798318358}',1,4,1,0);
INSERT INTO "jobs" VALUES(4,'batch_6638f9eeef6a1d340','batch','b.jsonl','scripted','m','{"input_file_id": "file-1", "endpoint": "/v1/chat/completions", "completion_window": "24h", "metadata": null, "output_lifetime": null}',NULL,NULL,NULL,'in_progress','{"created":1798318358,"in_progress":1798318358}',1,3,1,0);
CREATE TABLE results (
            job INTEGER NOT NULL,
            position INTEGER NOT NULL,
            digest BLOB NOT NULL,
            failed INTEGER NOT NULL,
            content TEXT NOT NULL,
            PRIMARY KEY (job, position)
        );
INSERT INTO "results" VALUES(1,0,X'DBEA35BC7F21752194BF49390C6F6A35',0,'{"text": "stored"}');
INSERT INTO "results" VALUES(2,0,X'B2B72E9A1D5E40F6BBAB23FBA07ADF70',0,'{"text": "old c"}');
INSERT INTO "results" VALUES(2,1,X'95AC1F0813E93AC40344A98A0F7F51C9',0,'{"text": "old d"}');
INSERT INTO "results" VALUES(3,0,X'70CFA57A7D743511BABB1B1146D8B4B0',0,'{"text": "yes"}');
INSERT INTO "results" VALUES(4,0,X'',0,'{"status_code": 200, "body": {"stored": true}}');
CREATE TABLE rows (
            job INTEGER NOT NULL,
            position INTEGER NOT NULL,
            digest BLOB NOT NULL,
            content TEXT NOT NULL,
            PRIMARY KEY (job, position)
        );
INSERT INTO "rows" VALUES(1,0,X'DBEA35BC7F21752194BF49390C6F6A35','["id", "a"]');
INSERT INTO "rows" VALUES(1,1,X'2E85C584523161D45710ECE8D438385F','["id", "b"]');
INSERT INTO "rows" VALUES(1,2,X'DD8A9E496BD8C69C5C77DB4C77572FB0','["id", ""]');
INSERT INTO "rows" VALUES(2,0,X'B2B72E9A1D5E40F6BBAB23FBA07ADF70','["c"]');
INSERT INTO "rows" VALUES(2,1,X'95AC1F0813E93AC40344A98A0F7F51C9','["d"]');
INSERT INTO "rows" VALUES(3,0,X'70CFA57A7D743511BABB1B1146D8B4B0','["e"]');
INSERT INTO "rows" VALUES(3,1,X'9C03F63B42680BA45377BB339731604A','["f"]');
INSERT INTO "rows" VALUES(3,2,X'70CFA57A7D743511BABB1B1146D8B4B0','["e"]');
INSERT INTO "rows" VALUES(3,3,X'E928E77BFC888AA00A21C99410A673D7','["yes or no"]');
INSERT INTO "rows" VALUES(4,0,X'','{"custom_id": "g", "body": {"messages": [{"role": "user", "content": "g"}], "response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "array", "items": {"type": "string", "description": "A name"}, "uniqueItems": true}}}}}');
INSERT INTO "rows" VALUES(4,1,X'','{"custom_id": "h", "body": {"messages": [{"role": "user", "content": "h"}], "response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "array", "items": {"type": "string", "description": "A name"}, "uniqueItems": true}}}}}');
INSERT INTO "rows" VALUES(4,2,X'','{"custom_id": "i in JSON", "body": {"messages": [{"role": "user", "content": "i in JSON"}], "response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "array", "items": {"type": "string", "description": "A name"}, "uniqueItems": true}}}}}');
CREATE INDEX jobs_by_status ON jobs (status);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobs',4);
COMMIT;
