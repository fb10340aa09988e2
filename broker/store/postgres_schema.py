"""The tables and functions of a PostgreSQL store. They lie in a schema of their own, `broker`."""

from typing import Any

import psycopg

from broker.errors import InputError
from broker.store.backend import require_known_format
from broker.store.log import SCHEMA as LOG_SCHEMA

TURN_LOCK = int.from_bytes(b"A2TBturn")
_MIGRATION_LOCK = int.from_bytes(b"A2TBform")
NEWS_KEPT = 1024  # commits. A broker that has missed more empties its cache.
NEWS_BYTES = 8 * 1024 * 1024  # so does one that has missed more than this: everyone would wait while it caught up


# Step N takes a database from format N to N + 1. A released step never changes.
MIGRATIONS = [
    f"""
    CREATE TABLE store (format integer NOT NULL, commits bigint NOT NULL, position bigint NOT NULL);
    INSERT INTO store VALUES (0, 0, 0);
    CREATE TABLE state (key bytea PRIMARY KEY, value bytea NOT NULL) WITH (fillfactor = 70);
    CREATE TABLE records (
        position bigint PRIMARY KEY, task text COLLATE "C" NOT NULL, seq bigint NOT NULL, body bytea NOT NULL,
        text bytea, UNIQUE (task, seq)
    );
    CREATE UNLOGGED TABLE news (number bigint PRIMARY KEY, changes bytea NOT NULL, rows bytea NOT NULL);
    ALTER TABLE news ALTER changes SET STORAGE EXTERNAL, ALTER rows SET STORAGE EXTERNAL;
    {LOG_SCHEMA.replace("TEXT", 'TEXT COLLATE "C"')}

    CREATE FUNCTION take_turn(seen bigint) RETURNS TABLE (format integer, commits bigint, now bigint, news text)
    LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$ BEGIN
        IF current_setting('synchronous_commit') != 'remote_apply' THEN
            SET LOCAL synchronous_commit = on;
        END IF;
        PERFORM pg_advisory_xact_lock({TURN_LOCK});
        SELECT store.format, store.commits INTO STRICT format, commits FROM broker.store;
        IF commits - seen BETWEEN 8 AND {NEWS_KEPT} THEN
            PERFORM FROM broker.news WHERE number > seen HAVING sum(length(changes) + length(rows)) > {NEWS_BYTES};
            IF FOUND THEN seen := NULL; END IF;
        END IF;
        IF commits - seen BETWEEN 1 AND {NEWS_KEPT} THEN
            SELECT string_agg(encode(changes, 'hex') || ':' || encode(rows, 'hex'), ' ' ORDER BY number) INTO news
            FROM broker.news WHERE number > seen;
        END IF;
        now := floor(extract(epoch FROM clock_timestamp()) * 1000);
        RETURN NEXT;
    END $$;

    CREATE FUNCTION piece(joined bytea, edges integer[], place integer) RETURNS bytea LANGUAGE sql IMMUTABLE
    AS $$ SELECT substr(joined, edges[place] + 1, edges[place + 1] - edges[place]) $$;

    CREATE FUNCTION end_turn(
        guessed bytea[], sync boolean, announced bytea, announced_bytes integer,
        keys bytea[], rows bytea, row_edges integer[], deleted bytea[],
        tasks bytea[], seqs bigint[], bodies bytea, body_edges integer[], texts bytea, text_edges integer[],
        erased_tasks bytea[], erased_seqs bigint[]
    ) RETURNS TABLE (found_key text, found_value text)
    LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
    DECLARE
        latest bigint;
        taken bigint;
    BEGIN
        IF cardinality(guessed) > 0 THEN
            RETURN QUERY SELECT encode(key, 'hex'), encode(value, 'hex') FROM broker.state WHERE key = ANY (guessed);
            IF FOUND THEN RETURN; END IF;
        END IF;
        IF announced IS NULL THEN
            IF sync THEN UPDATE broker.store SET commits = commits; END IF;
            RETURN;
        END IF;
        UPDATE broker.store SET commits = commits + 1, position = position + cardinality(seqs)
        RETURNING commits, position - cardinality(seqs) INTO STRICT latest, taken;
        INSERT INTO broker.news VALUES (latest, announced, substr(rows, 1, announced_bytes));
        DELETE FROM broker.news WHERE number = latest - {NEWS_KEPT};
        IF cardinality(deleted) > 0 THEN
            DELETE FROM broker.state WHERE key = ANY (deleted);
        END IF;
        INSERT INTO broker.state SELECT name, broker.piece(rows, row_edges, place::integer)
        FROM unnest(keys) WITH ORDINALITY AS new (name, place)
        ON CONFLICT (key) DO UPDATE SET value = excluded.value;
        INSERT INTO broker.records SELECT taken + place, convert_from(task, 'UTF8'), seq,
            broker.piece(bodies, body_edges, place::integer),
            nullif(broker.piece(texts, text_edges, place::integer), '')
        FROM unnest(tasks, seqs) WITH ORDINALITY AS new (task, seq, place);
        FOR place IN 1 .. cardinality(erased_seqs) LOOP
            UPDATE broker.records SET text = NULL
            WHERE task = convert_from(erased_tasks[place], 'UTF8') COLLATE "C" AND seq = erased_seqs[place];
        END LOOP;
    END $$;
    """,
    # A remote job moves into its grant's row, but for its reply. As text, since jsonb refuses an escaped NUL.
    r"""
    UPDATE state SET value = substr(state.value, 1, length(state.value) - 1) || ',"remote_job":'::bytea || convert_to(
        regexp_replace(convert_from(job.value, 'UTF8'), $$,"reply":"(?:[^"\\]|\\.)*"$$, ''), 'UTF8'
    ) || '}'::bytea
    FROM state AS job
    WHERE job.key > 'remote-job:' AND job.key < 'remote-job;' AND state.key = 'grant:'::bytea || substr(job.key, 12);
    UPDATE state SET key = 'remote-reply:'::bytea || substr(key, 12)
    WHERE key > 'remote-job:' AND key < 'remote-job;' AND position(',"reply":"'::bytea IN value) > 0;
    DELETE FROM state WHERE key > 'remote-job:' AND key < 'remote-job;';
    """,
]


def migrate(db: psycopg.Connection[Any], name: str) -> None:
    """A store of this release's format is only read, so that a broker's role needs no right to create anything."""
    if _one(db, "SHOW server_encoding") != "UTF8":
        raise InputError(f"{name}: the database's encoding must be UTF8")
    # A session's lock, so that the transaction below starts with what an earlier holder has created in view.
    db.execute("SELECT pg_advisory_lock(%s)", [_MIGRATION_LOCK])
    with db.transaction():
        tables = _one(db, "SELECT array_agg(tablename::text) FROM pg_tables WHERE schemaname = 'broker'")
        if tables and "store" not in tables:
            raise InputError(f"{name}: the schema `broker` holds another program's tables")
        version = _one(db, "SELECT format FROM broker.store") if tables else 0
        require_known_format(name, version, len(MIGRATIONS))
        if version < len(MIGRATIONS):
            db.execute("SELECT pg_advisory_xact_lock(%s)", [TURN_LOCK])
            if not _one(db, "SELECT count(*) FROM pg_namespace WHERE nspname = 'broker'"):
                db.execute("CREATE SCHEMA broker")
            for step in MIGRATIONS[version:]:
                db.execute(step.encode())
            db.execute("UPDATE store SET format = %s", [len(MIGRATIONS)])
    db.execute("SELECT pg_advisory_unlock(%s)", [_MIGRATION_LOCK])


def _one(db: psycopg.Connection[Any], query: str) -> Any:
    return db.execute(query.encode()).fetchall()[0][0]
