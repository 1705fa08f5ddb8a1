PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE IF NOT EXISTS "_syncql_format" ("version" INTEGER not null, primary key ("version")) without rowid;
INSERT INTO _syncql_format VALUES(1);
CREATE TABLE IF NOT EXISTS "_syncql_runs" ("started" INTEGER not null, "process" INTEGER not null, "part" INTEGER not null, "name" TEXT, "mandate" TEXT, "target" TEXT, "status" TEXT, "error" TEXT, "worker" TEXT, "inserted" INTEGER, "updated" INTEGER, "deleted" INTEGER, "unchanged" INTEGER, "skipped" INTEGER, "deferred" INTEGER, "rejected" INTEGER, "microseconds" INTEGER, primary key ("started", "process", "part"));
INSERT INTO _syncql_runs VALUES(1798874906517918,4670130500981372944,0,'contacts',NULL,'contacts@a','complete',NULL,NULL,1,0,0,1,0,0,0,2686);
INSERT INTO _syncql_runs VALUES(1798874906522122,6147156358186515384,0,'both',NULL,'source@a','complete',NULL,NULL,0,0,0,0,0,0,0,3070);
INSERT INTO _syncql_runs VALUES(1798874906522122,6147156358186515384,1,'both',NULL,'mirror@a','complete',NULL,NULL,2,0,0,0,0,0,0,3070);
COMMIT;
