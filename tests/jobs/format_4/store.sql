-- A store as makeway 3bca908 wrote it.
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA user_version = 4;
BEGIN TRANSACTION;
CREATE TABLE corrections (
            job INTEGER NOT NULL,
            field TEXT NOT NULL,
            position INTEGER NOT NULL,
            label TEXT NOT NULL,
            time REAL NOT NULL,
            PRIMARY KEY (job, field, position)
        );
INSERT INTO "corrections" VALUES(7,'mood',0,'"good"',1.79869702002486920354e+09);
INSERT INTO "corrections" VALUES(7,'mood',4,'"bad"',1.79869702003011941904e+09);
CREATE TABLE files (
            id TEXT PRIMARY KEY,
            filename TEXT NOT NULL,
            purpose TEXT NOT NULL,
            bytes INTEGER NOT NULL,
            created_at INTEGER NOT NULL,
            expires_at INTEGER
        );
INSERT INTO "files" VALUES('file-663e7c8f015ed65d2','api-finished.jsonl','batch',376,1798697020,NULL);
INSERT INTO "files" VALUES('file-663e7c8f039b0d364output','batch_663e7c8f039b0d364_output.jsonl','batch_output',1739,1798697020,NULL);
INSERT INTO "files" VALUES('file-663e7c8f0e4f85c99','api-failed.jsonl','batch',376,1798697020,NULL);
INSERT INTO "files" VALUES('file-663e7c940092108f3','api-running.jsonl','batch',376,1798697025,NULL);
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
        , skipped INTEGER NOT NULL DEFAULT 0);
INSERT INTO "jobs" VALUES(1,'job_663e7c88809a43430','job','/data/votes.csv','2b2605d4632e6759','chat','{"columns": ["id", "text"], "template": "Mood: {text}", "system": null, "fields": {"choice": ["good", "bad"]}, "instruction": 2, "meanings": {}, "examples": [], "votes": 2, "confidence": true, "embed": false, "image": null, "projector": null, "truncate": null, "truncated_for": null, "fresh": false, "has_random_lines": false, "has_logprobs": false, "from_csv": true, "from_documents": false, "arrow_schema": null, "column": null, "explode": null, "group": null}','325340a8e10f01387b30e7f59926e1c0','c0bcd72d4230a423d96d568418052fc12c42e251461f01ccece0981b7284a92d','/data/votes-out.csv','completed','{"created":1798697013,"in_progress":1798697013,"completed":1798697013}',1,6,6,0,1);
INSERT INTO "jobs" VALUES(3,'job_663e7c8b43e241e13','job','/data/limited.csv','2b2605d4632e6759','chat','{"columns": ["id", "text"], "template": "Tone: {text}", "system": null, "fields": {"choice": ["good", "bad"]}, "instruction": 2, "meanings": {}, "examples": [], "votes": 1, "confidence": false, "embed": false, "image": null, "projector": null, "truncate": null, "truncated_for": null, "fresh": false, "has_random_lines": false, "has_logprobs": false, "from_csv": true, "from_documents": false, "arrow_schema": null, "column": null, "explode": null, "group": null}','9fb4845a40f83d7dabab8688df32fd4d','3002328148b1212ce9ae47fc47671bf86941079a6f5b7c8d021aa27caf2761e4','/data/limited-out.csv','completed','{"created":1798697016,"in_progress":1798697016,"completed":1798697016}',1,2,2,0,0);
INSERT INTO "jobs" VALUES(4,'job_663e7c8bfd9ac1244','job','/data/failed.csv','2b2605d4632e6759','chat','{"columns": ["id", "text"], "template": "Short: {text}", "system": null, "fields": {"choice": ["good", "bad"]}, "instruction": 2, "meanings": {}, "examples": [], "votes": 1, "confidence": false, "embed": false, "image": null, "projector": null, "truncate": null, "truncated_for": null, "fresh": false, "has_random_lines": false, "has_logprobs": false, "from_csv": true, "from_documents": false, "arrow_schema": null, "column": null, "explode": null, "group": null}','0117613aafc07a273883ff3fdf9f34f0','c1cd53c74b7bb6cf8f0dcbbccdd04d34c742c6d368f90783aafceb6ebc1fced7','/data/failed-out.csv','completed','{"created":1798697016,"in_progress":1798697016,"completed":1798697016}',1,3,2,1,0);
INSERT INTO "jobs" VALUES(5,'job_663e7c8cd097cec2b','job','/data/images.csv','2b2605d4632e6759','chat','{"columns": ["photo"], "template": "Look.", "system": null, "fields": {"choice": ["good", "bad"]}, "instruction": 2, "meanings": {}, "examples": [], "votes": 1, "confidence": true, "embed": false, "image": 0, "projector": "aa6df0e9a80831ae", "truncate": null, "truncated_for": null, "fresh": false, "has_random_lines": false, "has_logprobs": false, "from_csv": true, "from_documents": false, "arrow_schema": null, "column": null, "explode": null, "group": null}','0dcd41542b04f2c68ba29503e447e50c','76351640fd2b2c8ed5cfb1ad96fcbc65602b550b5851f87a4492b9054d7c97f8','/data/images-out.csv','completed','{"created":1798697017,"in_progress":1798697017,"completed":1798697017}',1,2,2,0,0);
INSERT INTO "jobs" VALUES(6,'job_663e7c8dea0552453','job','/data/vectors.csv','25ba4fb47b96fdcc','embed','{"columns": ["id", "text"], "template": "{text}", "system": null, "fields": {}, "instruction": 2, "meanings": {}, "examples": [], "votes": 1, "confidence": false, "embed": true, "image": null, "projector": null, "truncate": null, "truncated_for": null, "fresh": false, "has_random_lines": false, "has_logprobs": false, "from_csv": true, "from_documents": false, "arrow_schema": null, "column": null, "explode": null, "group": null}','769d40bc8fabf30189a0ff6b0550c84d','3002328148b1212ce9ae47fc47671bf86941079a6f5b7c8d021aa27caf2761e4','/data/vectors-out.jsonl','completed','{"created":1798697018,"in_progress":1798697018,"completed":1798697019}',1,2,2,0,0);
INSERT INTO "jobs" VALUES(7,'job_663e7c8ef5181bcfa','job','corrected.csv','2b2605d4632e6759','chat','{"columns": ["id", "text"], "template": "Page: {text}", "system": null, "fields": {"choice": ["good", "bad"]}, "instruction": 2, "meanings": {}, "examples": [], "votes": 1, "confidence": false, "embed": false, "image": null, "projector": null, "truncate": null, "truncated_for": null, "fresh": false, "has_random_lines": false, "has_logprobs": false, "from_csv": true, "from_documents": false, "arrow_schema": null, "column": "mood", "explode": null, "group": null, "page": {"fields": [{"name": "mood", "kind": "choice", "choices": ["good", "bad"], "meanings": {}, "description": "", "truth": null}], "examples": [], "upload": "bec8bba29cfbc4450efce60d7c61ea9496aeaaab8f8c246a3e67d3966ad8d23a.csv", "sheet": null, "assumed": null, "reading": {"encoding": null, "separator": null, "header_row": null}, "trial": false, "sample": null}}',NULL,'c0bcd72d4230a423d96d568418052fc12c42e251461f01ccece0981b7284a92d',NULL,'completed','{"created":1798697019,"in_progress":1798697019,"completed":1798697020}',1,6,6,0,1);
INSERT INTO "jobs" VALUES(8,'batch_663e7c8f039b0d364','batch','api-finished.jsonl','2b2605d4632e6759','chat','{"input_file_id": "file-663e7c8f015ed65d2", "endpoint": "/v1/chat/completions", "completion_window": "24h", "metadata": null, "output_lifetime": null, "instruction": 2}',NULL,NULL,NULL,'completed','{"created":1798697020,"in_progress":1798697020,"finalizing":1798697020,"completed":1798697020}',1,2,2,0,0);
INSERT INTO "jobs" VALUES(9,'batch_663e7c8f0fe366235','batch','api-failed.jsonl','2b2605d4632e6759','chat','{"input_file_id": "file-663e7c8f0e4f85c99", "endpoint": "/v1/chat/completions", "completion_window": "24h", "metadata": null, "output_lifetime": null, "instruction": 2, "errors": [{"code": "duplicate_custom_id", "message": "custom_id ''a'' is used twice.", "line": 2, "param": null}]}',NULL,NULL,NULL,'failed','{"created":1798697020,"failed":1798697020}',0,0,0,0,0);
INSERT INTO "jobs" VALUES(11,'job_663e7c91093797cec','job','/data/paused.csv','2b2605d4632e6759','chat','{"columns": ["id", "text"], "template": "Sort: {text}", "system": null, "fields": {"response_format": {"type": "json_schema", "json_schema": {"schema": {"properties": {"mood": {"enum": ["good", "bad"]}, "urgent": {"type": "boolean"}}, "required": ["mood", "urgent"]}}}}, "instruction": 2, "meanings": {}, "examples": [], "votes": 1, "confidence": true, "embed": false, "image": null, "projector": null, "truncate": null, "truncated_for": null, "fresh": false, "has_random_lines": false, "has_logprobs": false, "from_csv": true, "from_documents": false, "arrow_schema": null, "column": null, "explode": null, "group": null}','987f2685879b226cfd2cc760eca0576a','c0bcd72d4230a423d96d568418052fc12c42e251461f01ccece0981b7284a92d','/data/paused-out.csv','paused','{"created":1798697022,"in_progress":1798697022,"paused":1798697025}',1,6,3,0,0);
INSERT INTO "jobs" VALUES(12,'batch_663e7c94023c9f888','batch','api-running.jsonl','2b2605d4632e6759','chat','{"input_file_id": "file-663e7c940092108f3", "endpoint": "/v1/chat/completions", "completion_window": "24h", "metadata": null, "output_lifetime": null, "instruction": 2}',NULL,NULL,NULL,'in_progress','{"created":1798697025,"in_progress":1798697025}',1,2,0,0,0);
CREATE TABLE results (
            job INTEGER NOT NULL,
            position INTEGER NOT NULL,
            digest BLOB NOT NULL,
            failed INTEGER NOT NULL,
            content TEXT NOT NULL,
            PRIMARY KEY (job, position)
        );
INSERT INTO "results" VALUES(1,2,X'941DFFCE4E4308CEB33E87326003257D',0,'{"skipped": true}');
INSERT INTO "results" VALUES(1,4,X'EE73FE4D4D89E25258FA62A363C68436',0,'{"text": "good", "scores": {"\u0000": [0.5449, "bad"]}}');
INSERT INTO "results" VALUES(1,0,X'8BC77D4609967BCC004CAD5197202F4D',0,'{"text": "good", "scores": {"\u0000": [0.5403, "bad"]}}');
INSERT INTO "results" VALUES(1,3,X'8BC77D4609967BCC004CAD5197202F4D',0,'{"text": "good", "scores": {"\u0000": [0.5403, "bad"]}}');
INSERT INTO "results" VALUES(1,5,X'4BD5CA5536FEDA987CD50D7068B2B6A3',0,'{"text": "good", "scores": {"\u0000": [0.5598, "bad"]}}');
INSERT INTO "results" VALUES(1,1,X'4A18A1535E9300154D88C29EDC13A4F6',0,'{"text": "good", "scores": {"\u0000": [0.5437, "bad"]}}');
INSERT INTO "results" VALUES(3,-11,X'39CDB33F5FC13EE00799F9AC4FF88347',0,'{"text": "good"}');
INSERT INTO "results" VALUES(3,-10,X'3FFC161AC2B51DBD4AB5AB9CA2986011',0,'{"text": "good"}');
INSERT INTO "results" VALUES(3,-8,X'BBA910CB9938743BD72F29925136D68C',0,'{"text": "good"}');
INSERT INTO "results" VALUES(3,-7,X'941DFFCE4E4308CEB33E87326003257D',0,'{"skipped": true}');
INSERT INTO "results" VALUES(3,0,X'3FFC161AC2B51DBD4AB5AB9CA2986011',0,'{"text": "good"}');
INSERT INTO "results" VALUES(3,1,X'AD29BD45458C09F7DE23FC39AF723BD2',0,'{"text": "good"}');
INSERT INTO "results" VALUES(4,1,X'8BA6B991270BE8AB191D551D8E031B06',1,'{"error": "This model''s maximum context length is 512 tokens, but the prompt has 715 tokens and the answer needs at least one. Shorten the prompt, or raise --ctx."}');
INSERT INTO "results" VALUES(4,0,X'D04E08C71E840D0007133A466D1BC707',0,'{"text": "good"}');
INSERT INTO "results" VALUES(4,2,X'30FBC25C595DA8C83A49F68E8BF987CB',0,'{"text": "good"}');
INSERT INTO "results" VALUES(5,0,X'78B2BEC1D5C6D229BE93ABA53E757EF2',0,'{"text": "good", "scores": {"\u0000": [0.6445, "bad"]}}');
INSERT INTO "results" VALUES(5,1,X'95FF06B387E0AFDA52E7F15A9B2BE595',0,'{"text": "good", "scores": {"\u0000": [0.6451, "bad"]}}');
INSERT INTO "results" VALUES(6,0,X'5A2C6546D0F0D1E3F1641171653CA89F',0,'{"vector": "vNHcvTVf6D2hGys7/kEiPj38CL10eiS+tww1vd5Gjb2+s4o+K6O1vkgrhD0EAzK72BgFvhNKib3rgny9anSBPNj0hL6cUMu8o882vrT/oL1XFIm9Uf0UPDt5Mj190Fu80pfvPdRlQz3vMfY7ix7PPPq38Lztam6+8qRvPRHsjT3QcE28dbU1viywsbuekLY9VXHhPXg3jj2fy9C9ka3bvTor5r3dc5i9jz0Pvsbhmz0IJ6q96oASPbbLWD0u8jI+8h7yvS55ijy4EQs9uhprvG6/Gb5yH7Q9HkNFvNDdyz33Sc29jVRSvutom70BOte9JEeoPiS1hr5XjBG+jO3EPQ=="}');
INSERT INTO "results" VALUES(6,1,X'7BC570B69FE8F536C288DCA56D1AAF85',0,'{"vector": "acwXvq7UgD3Uij89fIAnPC+w+r27pc28HjqTvQgk1b1+r4e+C9SnviyAyT1YbnS8r/RzPdIqTL4alzA+wNB/vV1ygTyJ4CM+tc9xPWcZYz2ZmUY+0a3jvSMJuLztUe09b5ijPFT6/z09W9A9TF1BvFJrmjyUHRy+ZxMEPjPgzD1pSfY9tglzPdgw6L0SyrK9iaU/PsGJtD1YRLq8EhSqvQXAfL1IHHG+p1hTvGC/aD34QIo+TVaAvWSe4jzNXEg+3f2DPEBenbyCV64+qVcNPF1TIr4lzoa9gsCfPMnjFT68WgG+AHexvV2w5L3s2aK9OQ2NvS+B+rwlBAw9kKcKPg=="}');
INSERT INTO "results" VALUES(7,2,X'941DFFCE4E4308CEB33E87326003257D',0,'{"skipped": true}');
INSERT INTO "results" VALUES(7,4,X'70B8F569438F5F542C0520805F01EDFA',0,'{"text": "good"}');
INSERT INTO "results" VALUES(7,0,X'95474B857B194B4642CF732FB8C71F49',0,'{"text": "good"}');
INSERT INTO "results" VALUES(7,3,X'95474B857B194B4642CF732FB8C71F49',0,'{"text": "good"}');
INSERT INTO "results" VALUES(7,5,X'8ED740A88638DCB0164ED7895A7FCA92',0,'{"text": "good"}');
INSERT INTO "results" VALUES(7,1,X'8E196476E50FF83775AF65E2FF1EC3D8',0,'{"text": "good"}');
INSERT INTO "results" VALUES(8,0,X'',0,'{"status_code": 200, "body": {"id": "chatcmpl-252d3e97567145ffa6e66555570d532f", "created": 1798697020, "model": "chat", "object": "chat.completion", "choices": [{"index": 0, "message": {"role": "assistant", "content": "bad", "refusal": null}, "logprobs": null, "finish_reason": "stop", "stop_reason": null}], "usage": {"prompt_tokens": 60, "completion_tokens": 3, "total_tokens": 63, "prompt_tokens_details": {"cached_tokens": 0}, "completion_tokens_details": {"reasoning_tokens": 0}}, "metrics": {"queue_time": 0.002032088000305521, "generation_time": 0.0037032760001238785, "tokens": 3, "tps": 810.0935495760097, "prompt_tokens": 60, "cached_tokens": 0, "ttft": 0.005730128999857698, "preemptions": 0, "peak_rss_bytes": 132292608}}}');
INSERT INTO "results" VALUES(8,1,X'',0,'{"status_code": 200, "body": {"id": "chatcmpl-8d515d4e1e0e4881a9bd24d1494cd774", "created": 1798697020, "model": "chat", "object": "chat.completion", "choices": [{"index": 0, "message": {"role": "assistant", "content": "bad", "refusal": null}, "logprobs": null, "finish_reason": "stop", "stop_reason": null}], "usage": {"prompt_tokens": 60, "completion_tokens": 3, "total_tokens": 63, "prompt_tokens_details": {"cached_tokens": 8}, "completion_tokens_details": {"reasoning_tokens": 0}}, "metrics": {"queue_time": 0.0013371320001169806, "generation_time": 0.0039594970003236085, "tokens": 3, "tps": 757.6719971639859, "prompt_tokens": 60, "cached_tokens": 8, "ttft": 0.005290641000101459, "preemptions": 0, "peak_rss_bytes": 132292608}}}');
INSERT INTO "results" VALUES(11,0,X'D00A011D5C9A2A841FC6EE7821F3EF17',0,'{"data": {"mood": "good", "urgent": true}, "scores": {"urgent": [0.8009, false], "mood": [0.6273, "bad"]}}');
INSERT INTO "results" VALUES(11,1,X'6DAAC3A31C7B6A27C2D9E454A2D43A1C',0,'{"data": {"mood": "good", "urgent": true}, "scores": {"urgent": [0.8676, false], "mood": [0.5545, "bad"]}}');
INSERT INTO "results" VALUES(11,3,X'D00A011D5C9A2A841FC6EE7821F3EF17',0,'{"data": {"mood": "good", "urgent": true}, "scores": {"urgent": [0.8009, false], "mood": [0.6273, "bad"]}}');
CREATE TABLE rows (
            job INTEGER NOT NULL,
            position INTEGER NOT NULL,
            digest BLOB NOT NULL,
            content TEXT NOT NULL, same_as INTEGER,
            PRIMARY KEY (job, position)
        );
INSERT INTO "rows" VALUES(1,0,X'8BC77D4609967BCC004CAD5197202F4D','["000", "Late again"]',NULL);
INSERT INTO "rows" VALUES(1,1,X'4A18A1535E9300154D88C29EDC13A4F6','["001", "Tr\u00e8s bien"]',NULL);
INSERT INTO "rows" VALUES(1,2,X'941DFFCE4E4308CEB33E87326003257D','["002", ""]',NULL);
INSERT INTO "rows" VALUES(1,3,X'8BC77D4609967BCC004CAD5197202F4D','["003", "Late again"]',0);
INSERT INTO "rows" VALUES(1,4,X'EE73FE4D4D89E25258FA62A363C68436','["004", "Broken box"]',NULL);
INSERT INTO "rows" VALUES(1,5,X'4BD5CA5536FEDA987CD50D7068B2B6A3','["005", "Thanks"]',NULL);
INSERT INTO "rows" VALUES(3,0,X'3FFC161AC2B51DBD4AB5AB9CA2986011','["000", "Late again"]',NULL);
INSERT INTO "rows" VALUES(3,1,X'AD29BD45458C09F7DE23FC39AF723BD2','["001", "Tr\u00e8s bien"]',NULL);
INSERT INTO "rows" VALUES(4,0,X'D04E08C71E840D0007133A466D1BC707','["000", "Fine"]',NULL);
INSERT INTO "rows" VALUES(4,1,X'8BA6B991270BE8AB191D551D8E031B06','["001", "word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word "]',NULL);
INSERT INTO "rows" VALUES(4,2,X'30FBC25C595DA8C83A49F68E8BF987CB','["002", "Good"]',NULL);
INSERT INTO "rows" VALUES(5,0,X'78B2BEC1D5C6D229BE93ABA53E757EF2','["1.png", {"images": ["iVBORw0KGgoAAAANSUhEUgAAAAgAAAAICAIAAABLbSncAAAApklEQVR4nE3OMRKCMBBA0U2yJJCSoaWg8QBeQCvP4M08ggfwKtpgZekwDoOSAdxk1xIP8Od9JZdj+sj5/j1duY/1odnt623lKwR0MwppBohaQIsoYA2Moy97SiFTDMEwGE6Gk2HCtmzeaumKjCFaEhfJpsWmGW/VZtTh6SXC4ElyIpsmlxy2ZTPx0BUDw8MSr8XLlnOuQuYZjGFejQncgo40Auj/qx9Qs2S5txk33AAAAABJRU5ErkJggg=="], "optional": false}]',NULL);
INSERT INTO "rows" VALUES(5,1,X'95FF06B387E0AFDA52E7F15A9B2BE595','["2.png", {"images": ["iVBORw0KGgoAAAANSUhEUgAAAAgAAAAICAIAAABLbSncAAAAsElEQVR4nDXOUUoDMRAA0JnJJNUupRT9tII/PUEv4DU8o/8eR2Sl4MJKQjCbTDczfojvBA9fXt/uVzqXm+cSHnbFTmN7/IJt5WDsAQlMaQUU7aIiwMJ7u92BeurdlYbJWuw5wXXhox4Ga4OLspkzXjCPuk7ICz/pXbCfgb+rn6K++/hB80S68FEPAAjOxM9aPzd59GlysvDegmKoZNWVjolapJygFgoGHtzfqv+vVOAX6XBqmGcINQYAAAAASUVORK5CYII="], "optional": false}]',NULL);
INSERT INTO "rows" VALUES(6,0,X'5A2C6546D0F0D1E3F1641171653CA89F','["000", "Late again"]',NULL);
INSERT INTO "rows" VALUES(6,1,X'7BC570B69FE8F536C288DCA56D1AAF85','["001", "Tr\u00e8s bien"]',NULL);
INSERT INTO "rows" VALUES(7,0,X'95474B857B194B4642CF732FB8C71F49','["000", "Late again"]',NULL);
INSERT INTO "rows" VALUES(7,1,X'8E196476E50FF83775AF65E2FF1EC3D8','["001", "Tr\u00e8s bien"]',NULL);
INSERT INTO "rows" VALUES(7,2,X'941DFFCE4E4308CEB33E87326003257D','["002", ""]',NULL);
INSERT INTO "rows" VALUES(7,3,X'95474B857B194B4642CF732FB8C71F49','["003", "Late again"]',0);
INSERT INTO "rows" VALUES(7,4,X'70B8F569438F5F542C0520805F01EDFA','["004", "Broken box"]',NULL);
INSERT INTO "rows" VALUES(7,5,X'8ED740A88638DCB0164ED7895A7FCA92','["005", "Thanks"]',NULL);
INSERT INTO "rows" VALUES(8,0,X'','{"custom_id": "a", "body": {"model": "chat", "messages": [{"role": "user", "content": "a"}], "choice": ["good", "bad"], "temperature": 0}}',NULL);
INSERT INTO "rows" VALUES(8,1,X'','{"custom_id": "b", "body": {"model": "chat", "messages": [{"role": "user", "content": "b"}], "choice": ["good", "bad"], "temperature": 0}}',NULL);
INSERT INTO "rows" VALUES(11,0,X'D00A011D5C9A2A841FC6EE7821F3EF17','["000", "Late again"]',NULL);
INSERT INTO "rows" VALUES(11,1,X'6DAAC3A31C7B6A27C2D9E454A2D43A1C','["001", "Tr\u00e8s bien"]',NULL);
INSERT INTO "rows" VALUES(11,2,X'941DFFCE4E4308CEB33E87326003257D','["002", ""]',NULL);
INSERT INTO "rows" VALUES(11,3,X'D00A011D5C9A2A841FC6EE7821F3EF17','["003", "Late again"]',NULL);
INSERT INTO "rows" VALUES(11,4,X'2E918FC4CAE8B57644DCE78A6265519A','["004", "Broken box"]',NULL);
INSERT INTO "rows" VALUES(11,5,X'9D1A7CDF17DFF401EB352F33966D852D','["005", "Thanks"]',NULL);
INSERT INTO "rows" VALUES(12,0,X'','{"custom_id": "c", "body": {"model": "chat", "messages": [{"role": "user", "content": "c"}], "choice": ["good", "bad"], "temperature": 0}}',NULL);
INSERT INTO "rows" VALUES(12,1,X'','{"custom_id": "d", "body": {"model": "chat", "messages": [{"role": "user", "content": "d"}], "choice": ["good", "bad"], "temperature": 0}}',NULL);
CREATE INDEX jobs_by_status ON jobs (status);
CREATE INDEX equal_rows ON rows (job, same_as) WHERE same_as IS NOT NULL;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobs',12);
COMMIT;
