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
INSERT INTO "audit" VALUES(10,'2026-12-25T17:54:26.098899Z','owner',NULL,'cli','sandbox.create','local/lab',NULL,NULL,'accepted','sb-a804df958875, for 1h','f783791302cab0a519f823027bf2eac71e8df15aa9243a9b55fa2a1f5564e776');
INSERT INTO "audit" VALUES(11,'2026-12-25T17:54:26.197256Z','owner',NULL,'cli','run.start','local/lab','["sh", "-c", "echo kept >file; echo t >/tmp/t; echo v >/var/tmp/v"]','62e0c6cc48aa','accepted',NULL,'54546a51383a88a7ebc15295aa600e74c989ed2a5e4193ff11daa849e929d687');
INSERT INTO "audit" VALUES(12,'2026-12-25T17:54:26.205175Z','owner',NULL,'supervisor','run.end','local/lab','["sh", "-c", "echo kept >file; echo t >/tmp/t; echo v >/var/tmp/v"]','62e0c6cc48aa','succeeded','exit status 0','480438faee790acd8ddb18dce0499a9be30bed2c41a84fc35f9baf609e6b8fd4');
INSERT INTO "audit" VALUES(13,'2026-12-25T17:54:26.287914Z','owner',NULL,'cli','snapshot.take','local/lab',NULL,NULL,'done','snap-151b716b84b7, 9 B','9163795d636a92328f50cea00139b4fe034dd21135fffd6dfaa8540b8537a75f');
INSERT INTO "audit" VALUES(14,'2026-12-25T17:54:26.360744Z','owner',NULL,'cli','sandbox.remove','local/lab',NULL,NULL,'accepted','sb-a804df958875','e6a26ea96c0deb47c9c62310ac8b83a406f4549a628ae8a6dd08ca227a948e01');
INSERT INTO "audit" VALUES(15,'2026-12-25T17:54:26.367129Z','owner',NULL,'supervisor','sandbox.end','local/lab',NULL,NULL,'removed','sb-a804df958875: it was removed by owner','98e9900f6e158c776c750e1d5bb302eec4376066a5bbb4fa8fd718724344943b');
INSERT INTO "audit" VALUES(16,'2026-12-25T17:54:26.446599Z','owner',NULL,'cli','host.add','prod',NULL,NULL,'done','unix:///run/stored-engine.sock','bc733b368594b1eaaa25d71f39dcba0a59caf91bf76fcd1972c8806d66fadccd');
INSERT INTO "audit" VALUES(17,'2026-12-25T17:54:26.526610Z','owner',NULL,'cli','workspace.add','shop',NULL,NULL,'done','targets ["prod/web*"]; approval "always"; allow [["df", "-h"]]; hosts {"prod": "unix:///run/stored-engine.sock"}','73cfff7baf3ede9b21dbca744c5308bedaa82fa173185bc06c37310a0a255994');
INSERT INTO "audit" VALUES(18,'2026-12-25T17:54:26.601981Z','owner',NULL,'cli','token.create','ci',NULL,NULL,'done','operator in shop','ce9800080c51c6b42d4ee91fe485ffeb663c52ca845f0f496882abcfae7525e9');
INSERT INTO "audit" VALUES(19,'2026-12-25T17:54:26.678006Z','owner',NULL,'cli','token.create','old',NULL,NULL,'done','admin in shop, until 2027-03-25T17:54:26Z','c466bf1fd41acf09aed65659343e2b07bfcbaac3053be6f2d02b354f44f2482c');
INSERT INTO "audit" VALUES(20,'2026-12-25T17:54:26.749482Z','owner',NULL,'cli','token.revoke','old',NULL,NULL,'done','in shop','d3cb5cf731c13f7113f80f0013f4673b7f2bf5ae80d4de36f0b2980f39c6e789');
INSERT INTO "audit" VALUES(21,'2026-12-25T17:54:26.822890Z','ci','shop','cli','run.start','prod/web','["psql"]','efc38a1dff0c','waiting',NULL,'4711cde36f21ca30ba0c7b527996cefd5dbbed485f7d3e706a5a9843c06af24f');
INSERT INTO "audit" VALUES(22,'2026-12-25T17:54:26.897725Z','owner',NULL,'cli','supervisor.stop',NULL,NULL,NULL,'done',NULL,'fffabf088a1ab3c337732291a0341f3f91255f672afd2d680e2fbd5d34bd0b7e');
INSERT INTO "audit" VALUES(23,'2026-12-31T12:46:24.962963Z','owner',NULL,'cli','run.start','local/scratch','["echo", "under the runner"]','a6cb0c2be77c','accepted',NULL,'655a1e8fd15426c1153390b95995c10a8c2ab7c8a46acef4ddfccdda6a503006');
INSERT INTO "audit" VALUES(24,'2026-12-31T12:46:25.114489Z','owner',NULL,'supervisor','run.end','local/scratch','["echo", "under the runner"]','a6cb0c2be77c','succeeded','exit status 0','bf059bf0e710913bd74a3f414c337db073b70509873d84a89b32eb679d989d6a');
INSERT INTO "audit" VALUES(25,'2026-12-31T12:46:25.359801Z','owner',NULL,'cli','host.edit','prod',NULL,NULL,'done','runner true -> false','7f03aedd09c3a2648b8b8b303691be49beb9aa04cc8ea7bb2919bc25a7506d09');
INSERT INTO "audit" VALUES(26,'2026-12-31T12:46:25.622356Z','owner',NULL,'cli','supervisor.stop',NULL,NULL,NULL,'done',NULL,'b3d2c7fbd8e9bec8b69ebe66959f14f1b99a1fbc43283983b3ace71820bae89f');
CREATE TABLE credentials (
        number INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        hash TEXT NOT NULL,
        record TEXT NOT NULL
    );
INSERT INTO "credentials" VALUES(1,'3d0f7a93a666','3fc70d87e88b8de4438b717f6870a6248f98ec15a8bfe45ccef75d4bf4e41143','{"id":"3d0f7a93a666","name":"ci","kind":"token","workspace":"shop","role":"operator","created_at":"2026-12-25T17:54:26.601378Z","expires_at":null,"revoked_at":null,"fingerprint":null}');
INSERT INTO "credentials" VALUES(2,'30961d038a59','2bf9d996053178d14f142733474e4e922be45ecd5cfd74ba5ee4b4f424d6676f','{"id":"30961d038a59","name":"old","kind":"token","workspace":"shop","role":"admin","created_at":"2026-12-25T17:54:26.677727Z","expires_at":"2027-03-25T17:54:26.677727Z","revoked_at":"2026-12-25T17:54:26.749298Z","fingerprint":null}');
CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "meta" VALUES('id','04c20e93a22e440ac315acce21cbcd5b');
INSERT INTO "meta" VALUES('runner_secret','494c4c698051a3a90719e44c0c17eb5b614530d58001a1191a24982f399cb516');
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
INSERT INTO "runs" VALUES(4,'62e0c6cc48aa','owner',NULL,NULL,'local/lab','succeeded','2026-12-25T17:54:26.196764Z','2026-12-25T17:54:26.204437Z','fbb4d977afe0a703f28b6367fe19cfa3','7e56de92a1c0eebb9a50365b664e7525616c068016c9c6b4d1ce15bbf00f8242',0,'{"id":"62e0c6cc48aa","target":"local/lab","command":["sh","-c","echo kept >file; echo t >/tmp/t; echo v >/var/tmp/v"],"status":"succeeded","exit_code":0,"reason":null,"principal":"owner","workspace":null,"approved_by":null,"batch":null,"sandbox":"sb-a804df958875","snapshot":null,"user":null,"workdir":null,"env_names":[],"created_at":"2026-12-25T17:54:26.196764Z","started_at":"2026-12-25T17:54:26.203455Z","finished_at":"2026-12-25T17:54:26.204437Z","duration_ms":1,"timeout_ms":null,"idle_timeout_ms":null,"connected":true,"stopping":false,"truncated":false,"pruned":false,"missing_guarantees":[],"stdout_bytes":0,"stderr_bytes":0,"missing_bytes":0,"last_seq":-1,"last_output_at":null}','{"host":"local","endpoint":{"url":"local"},"target_id":"sb-a804df958875","journal":".runwatch-ecabf78eb1-62e0c6cc48aa","mark":"\u001e7fba0061c9eb6b1b14e117e764a47731","mode":"journal","incarnation":"0ba9e011-bf83-4768-837c-4e3e97826a7b","leader":10,"client":"2261:528741","attached":true}','{"target":"local/lab","command":["sh","-c","echo kept >file; echo t >/tmp/t; echo v >/var/tmp/v"]}');
INSERT INTO "runs" VALUES(5,'efc38a1dff0c','ci','shop',NULL,'prod/web','waiting','2026-12-25T17:54:26.822414Z',NULL,'shop/0ce03575987dd3310f6ff67d84cbe3b4','74f7189d5ee023fcdfda6f51c0da34f7f7b543c7e4c525a32615b2ce30e89c68',0,'{"id":"efc38a1dff0c","target":"prod/web","command":["psql"],"status":"waiting","exit_code":null,"reason":"it waits for an admin''s approval","principal":"ci","workspace":"shop","approved_by":null,"batch":null,"sandbox":null,"snapshot":null,"user":null,"workdir":null,"env_names":["MODE"],"created_at":"2026-12-25T17:54:26.822414Z","started_at":null,"finished_at":null,"duration_ms":null,"timeout_ms":null,"idle_timeout_ms":null,"connected":true,"stopping":false,"truncated":false,"pruned":false,"missing_guarantees":[],"stdout_bytes":0,"stderr_bytes":0,"missing_bytes":0,"last_seq":-1,"last_output_at":null}','{"host":"prod","endpoint":{"url":"unix:///run/stored-engine.sock"},"target_id":"3919b19594691e70554785f67eaab1a75ea5add4258db12fcc93fa94139b0cf6","journal":".runwatch-ecabf78eb1-efc38a1dff0c","mark":"\u001e3a361d476a022414928cebbb1f9f480d","client":"2293:528804","approval_due":"2036-12-22T17:54:26.822414Z","input_sealed":true}','{"target":"prod/web","command":["psql"],"env":{"MODE":"safe"},"stdin":true}');
INSERT INTO "runs" VALUES(6,'a6cb0c2be77c','owner',NULL,NULL,'local/scratch','succeeded','2026-12-31T12:46:24.962050Z','2026-12-31T12:46:25.096677Z','0d3a615f087288ca8b64a692ee816bb9','94852850bff90314a37d76109a41d6e4c318e5344942f38720e6e5762ea4c99d',131,'{"id":"a6cb0c2be77c","target":"local/scratch","command":["echo","under the runner"],"status":"succeeded","exit_code":0,"reason":null,"principal":"owner","workspace":null,"approved_by":null,"approval_reason":null,"batch":null,"sandbox":null,"snapshot":null,"user":null,"workdir":null,"env_names":[],"created_at":"2026-12-31T12:46:24.962050Z","started_at":"2026-12-31T12:46:25.092029Z","finished_at":"2026-12-31T12:46:25.096677Z","duration_ms":5,"timeout_ms":null,"idle_timeout_ms":null,"connected":true,"stopping":false,"truncated":false,"pruned":false,"missing_guarantees":[],"no_runner":null,"stdout_bytes":17,"stderr_bytes":0,"missing_bytes":0,"unknown_gap":false,"last_seq":0,"last_output_at":"2026-12-31T12:46:25.096803Z"}','{"host":"local","endpoint":{"url":"local"},"target_id":"scratch","mode":"runner","incarnation":"d9d7a0f5-e68e-4c72-be24-00f067be9ff5","runner":".runwatch-ae1105cf30-0f6757400fa33f6f","leader":8,"leader_birth":"273604","client":"9914:273513","attached":true}','{"target":"local/scratch","command":["echo","under the runner"]}');
CREATE TABLE sandboxes (
        number INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        name TEXT NOT NULL,
        host TEXT NOT NULL,
        principal TEXT NOT NULL,
        workspace TEXT,
        gone INTEGER NOT NULL DEFAULT 0,
        key TEXT,
        fingerprint TEXT,
        record TEXT NOT NULL,
        plan TEXT NOT NULL
    );
INSERT INTO "sandboxes" VALUES(1,'sb-a804df958875','lab','local','owner',NULL,1,'50d01b847b9f31336d8654c5d1bfcccc','b3c16de76a4b070999ef653ff6862794911781b8e8ad435c8c2e4ce8acf16054','{"id":"sb-a804df958875","name":"lab","host":"local","target":"local/lab","state":"removed","health":"unknown","reason":"it was removed by owner","image":null,"snapshot":null,"principal":"owner","workspace":null,"created_at":"2026-12-25T17:54:26.103448Z","expires_at":"2026-12-25T18:54:26.103448Z","max_expires_at":"2026-12-26T17:54:26.103448Z","age_ms":0,"time_left_ms":0,"flavor":null,"cpus":null,"memory_bytes":null,"processes":null,"network":true,"network_name":null,"volumes":[],"env_names":[],"isolated":true,"active_runs":0}','{"endpoint":{"url":"local"},"ambient":{"env":{},"cwd":"/"},"target_id":"sb-a804df958875","fate":"removed"}');
CREATE TABLE snapshots (
        number INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        workspace TEXT,
        whole INTEGER NOT NULL,
        record TEXT NOT NULL,
        endpoint TEXT NOT NULL
    );
INSERT INTO "snapshots" VALUES(2,'snap-151b716b84b7',NULL,1,'{"id":"snap-151b716b84b7","host":"local","sandbox":"lab","sandbox_id":"sb-a804df958875","image":null,"parent":null,"run_id":null,"automatic":false,"principal":"owner","workspace":null,"created_at":"2026-12-25T17:54:26.279934Z","size_bytes":9}','{"url":"local"}');
CREATE TABLE workspaces (name TEXT PRIMARY KEY, record TEXT NOT NULL);
INSERT INTO "workspaces" VALUES('shop','{"workspace":{"name":"shop","targets":["prod/web*"],"sandbox_host":null,"images":[],"max_sandboxes":10,"max_snapshots":20,"cpus":null,"memory_bytes":null,"max_ttl_ms":null,"network":true,"previews":false,"approval":"always","allow":[["df","-h"]]},"id":"847e24","endpoints":{"prod":{"url":"unix:///run/stored-engine.sock"}},"target_hosts":["prod"],"ambient":{"env":{"DOCKER_HOST":"unix:///run/none.sock","HOME":"/","PATH":"/usr/bin:/bin"},"cwd":"/"},"first_seq":17}');
CREATE UNIQUE INDEX runs_by_key ON runs (principal, key) WHERE key IS NOT NULL;
CREATE INDEX runs_by_principal ON runs (principal);
CREATE INDEX runs_by_status ON runs (status);
CREATE INDEX runs_by_batch ON runs (batch) WHERE batch IS NOT NULL;
CREATE INDEX runs_with_logs ON runs (finished_at, log_size) WHERE log_size > 0;
CREATE INDEX audit_by_run ON audit (run_id) WHERE run_id IS NOT NULL;
CREATE INDEX audit_of_shells ON audit (principal, workspace, target)
        WHERE action IN ('shell.open', 'shell.close');
CREATE UNIQUE INDEX sandboxes_by_key ON sandboxes (principal, key) WHERE key IS NOT NULL;
CREATE INDEX sandboxes_by_name ON sandboxes (name);
CREATE INDEX live_sandboxes ON sandboxes (number) WHERE NOT gone;
CREATE INDEX runs_by_workspace ON runs (workspace) WHERE workspace IS NOT NULL;
COMMIT;
PRAGMA user_version = 3;
