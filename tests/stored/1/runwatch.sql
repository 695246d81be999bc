BEGIN TRANSACTION;
CREATE TABLE audit (
        seq INTEGER PRIMARY KEY,
        time TEXT NOT NULL,
        principal TEXT NOT NULL,
        workspace TEXT,
        via TEXT NOT NULL,
        action TEXT NOT NULL,
        target TEXT,
        command TEXT,
        run_id TEXT,
        outcome TEXT NOT NULL,
        detail TEXT,
        hash TEXT NOT NULL
    );
INSERT INTO "audit" VALUES(1,'2026-12-25T11:54:38.591099Z','owner',NULL,'cli','run.start','local/scratch','["sh", "-c", "echo \"$GREETING \u4e2d\"; sleep 0.2; printf oops >&2; exit 3"]','5e1821e45239','accepted',NULL,'da4f444b02aae45bc51a3f7182fb8b25542e9ac1a6f533aea0604de9b95c16dd');
INSERT INTO "audit" VALUES(2,'2026-12-25T11:54:38.837469Z','owner',NULL,'supervisor','run.end','local/scratch','["sh", "-c", "echo \"$GREETING \u4e2d\"; sleep 0.2; printf oops >&2; exit 3"]','5e1821e45239','failed','exit status 3','706f685426b21dd359c4c953f6b539979da3508cd473da82438a949922059860');
INSERT INTO "audit" VALUES(3,'2026-12-25T11:54:38.935535Z','owner',NULL,'cli','run.start','local/scratch','["seq", "1", "100"]','9792b627eb2e','accepted',NULL,'6a9400a2fc69109c288aca72d33982ca1dc23f46ee6a1fe39d5e0fecebb2e794');
INSERT INTO "audit" VALUES(4,'2026-12-25T11:54:38.954043Z','owner',NULL,'supervisor','run.end','local/scratch','["seq", "1", "100"]','9792b627eb2e','succeeded','exit status 0','ad24d6caef80be77ec14d89ed008b8ebadfa3af92d4af95375116f0ea477a3db');
INSERT INTO "audit" VALUES(5,'2026-12-25T11:54:39.073443Z','owner',NULL,'cli','run.start','local/scratch','["true"]','1297038b7a40','accepted','batch f024f5188f95','0136dfc75200cf8ed1a73295a5068a015899384dde22f49d486cd51911c56b0d');
INSERT INTO "audit" VALUES(6,'2026-12-25T11:54:39.087945Z','owner',NULL,'supervisor','run.end','local/scratch','["true"]','1297038b7a40','succeeded','exit status 0','09ceef98f621c62aac4c57f9094461a87e8c92465468c364248406cfb3410cf8');
INSERT INTO "audit" VALUES(7,'2026-12-25T11:54:39.195519Z','owner',NULL,'cli','host.edit','local',NULL,NULL,'done','color none -> green','da4750d7fe495206d38a76a5d78f675ab497a0f0cfe3652a9d5b9e83f9d5b63b');
INSERT INTO "audit" VALUES(8,'2026-12-25T11:54:39.265782Z','owner',NULL,'python','command.save',NULL,'["df", "-h"]',NULL,'done','disk','6fe126d6abe9a1e2798c37e333dffdd18697cd5d2680f7963ad388b1001c1634');
INSERT INTO "audit" VALUES(9,'2026-12-25T11:54:39.460791Z','owner',NULL,'cli','supervisor.stop',NULL,NULL,NULL,'done',NULL,'a4abda5e0bc78cf0d99cf95285de726afa50a8c17d997bd51c520c7122f1ad86');
CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "meta" VALUES('id','04c20e93a22e440ac315acce21cbcd5b');
CREATE TABLE runs (
        number INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        principal TEXT NOT NULL,
        workspace TEXT,
        batch TEXT,
        target TEXT NOT NULL,
        status TEXT NOT NULL,
        created_at TEXT NOT NULL,
        finished_at TEXT,
        key TEXT,
        fingerprint TEXT,
        log_size INTEGER NOT NULL DEFAULT 0,
        record TEXT NOT NULL,
        placement TEXT NOT NULL,
        spec TEXT NOT NULL
    );
INSERT INTO "runs" VALUES(1,'5e1821e45239','owner',NULL,NULL,'local/scratch','failed','2026-12-25T11:54:38.590389Z','2026-12-25T11:54:38.830218Z','first','87310fc6bb96d5a05da3505dedc5757627c2fb0d9e5e7bec1ee3aa9f440e225b',222,'{"id":"5e1821e45239","target":"local/scratch","command":["sh","-c","echo \"$GREETING 中\"; sleep 0.2; printf oops >&2; exit 3"],"status":"failed","exit_code":3,"reason":null,"principal":"owner","workspace":null,"batch":null,"user":null,"workdir":null,"env_names":["GREETING"],"created_at":"2026-12-25T11:54:38.590389Z","started_at":"2026-12-25T11:54:38.626320Z","finished_at":"2026-12-25T11:54:38.830218Z","duration_ms":204,"timeout_ms":60000,"idle_timeout_ms":null,"connected":true,"stopping":false,"truncated":false,"pruned":false,"missing_guarantees":[],"stdout_bytes":10,"stderr_bytes":4,"missing_bytes":0,"last_seq":1,"last_output_at":"2026-12-25T11:54:38.832899Z"}','{"host":"local","endpoint":{"url":"local"},"target_id":"scratch","journal":".runwatch-02f4a56472-5e1821e45239","mark":"\u001e5a5a44fd9f3cf5ef38769de37eb554b7","mode":"journal","incarnation":"de4a1971-f894-48f9-a653-b759200e82ed","leader":11,"client":"25701:689990","attached":true}','{"target":"local/scratch","command":["sh","-c","echo \"$GREETING 中\"; sleep 0.2; printf oops >&2; exit 3"],"env":{"GREETING":"hello"},"timeout_ms":60000}');
INSERT INTO "runs" VALUES(2,'9792b627eb2e','owner',NULL,NULL,'local/scratch','succeeded','2026-12-25T11:54:38.935092Z','2026-12-25T11:54:38.947988Z','2b7d130bc974d399d1c8c1ec39526222','6d65befa1839297c38141ccad8e7f8175e486f3fc0df23638bc4f25cf030116c',421,'{"id":"9792b627eb2e","target":"local/scratch","command":["seq","1","100"],"status":"succeeded","exit_code":0,"reason":null,"principal":"owner","workspace":null,"batch":null,"user":null,"workdir":null,"env_names":[],"created_at":"2026-12-25T11:54:38.935092Z","started_at":"2026-12-25T11:54:38.946219Z","finished_at":"2026-12-25T11:54:38.947988Z","duration_ms":2,"timeout_ms":null,"idle_timeout_ms":null,"connected":true,"stopping":false,"truncated":true,"pruned":false,"missing_guarantees":[],"stdout_bytes":292,"stderr_bytes":0,"missing_bytes":0,"last_seq":2,"last_output_at":"2026-12-25T11:54:38.950468Z"}','{"host":"local","endpoint":{"url":"local"},"target_id":"scratch","journal":".runwatch-02f4a56472-9792b627eb2e","mark":"\u001edbe96262195a9c946896fb348ce71a1d","mode":"journal","incarnation":"de4a1971-f894-48f9-a653-b759200e82ed","leader":29,"client":"25775:690066","attached":true}','{"target":"local/scratch","command":["seq","1","100"],"max_bytes":40}');
INSERT INTO "runs" VALUES(3,'1297038b7a40','owner',NULL,'f024f5188f95','local/scratch','succeeded','2026-12-25T11:54:39.073002Z','2026-12-25T11:54:39.086231Z','6774ca2a7907c53aaef47bff2a76615b','27ffd8191bb7163834ff798d28f7e01ac6e411b6fe49476da4e843a28211e269',0,'{"id":"1297038b7a40","target":"local/scratch","command":["true"],"status":"succeeded","exit_code":0,"reason":null,"principal":"owner","workspace":null,"batch":"f024f5188f95","user":null,"workdir":null,"env_names":[],"created_at":"2026-12-25T11:54:39.073002Z","started_at":"2026-12-25T11:54:39.084659Z","finished_at":"2026-12-25T11:54:39.086231Z","duration_ms":2,"timeout_ms":null,"idle_timeout_ms":null,"connected":true,"stopping":false,"truncated":false,"pruned":false,"missing_guarantees":[],"stdout_bytes":0,"stderr_bytes":0,"missing_bytes":0,"last_seq":-1,"last_output_at":null}','{"host":"local","endpoint":{"url":"local"},"target_id":"scratch","journal":".runwatch-02f4a56472-1297038b7a40","mark":"\u001e29d87de29879cd985bf6f51470295c76","mode":"journal","incarnation":"de4a1971-f894-48f9-a653-b759200e82ed","leader":41,"client":"25788:690077","attached":true}','{"target":"local/scratch","command":["true"]}');
CREATE UNIQUE INDEX runs_by_key ON runs (principal, key) WHERE key IS NOT NULL;
CREATE INDEX runs_by_principal ON runs (principal);
CREATE INDEX runs_by_status ON runs (status);
CREATE INDEX runs_by_batch ON runs (batch) WHERE batch IS NOT NULL;
CREATE INDEX runs_with_logs ON runs (finished_at, log_size) WHERE log_size > 0;
CREATE INDEX audit_by_run ON audit (run_id) WHERE run_id IS NOT NULL;
CREATE INDEX audit_of_shells ON audit (principal, workspace, target)
        WHERE action IN ('shell.open', 'shell.close');
COMMIT;
PRAGMA user_version = 1;
