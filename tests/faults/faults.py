"""The faults. Each acts from outside the broker, on this run's own processes, and has healed when it returns."""

import os
import resource
import signal
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import psycopg

from tests.faults.cluster import Node
from tests.support.remote import eventually

TLS_DATA = b"\x17\x03\x03"
UNLIMITED = resource.RLIM_INFINITY
FAILING_COMMITS = """
    CREATE TABLE public.failing (share float NOT NULL);
    INSERT INTO public.failing VALUES (0);
    CREATE FUNCTION public.fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF random() < (SELECT share FROM public.failing) THEN RAISE disk_full; END IF;
        RETURN NULL;
    END $$;
    CREATE CONSTRAINT TRIGGER fail AFTER UPDATE ON broker.store INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION public.fail();
    CREATE CONSTRAINT TRIGGER fail AFTER UPDATE ON broker.head INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION public.fail();
"""


class Faults:
    """`lanes` run side by side, so faults overlap. Within a lane they come one after another."""

    def __init__(self, cluster, history):
        self._cluster, self._history = cluster, history
        self._furthest = 0
        processes = [self.kill_broker, self.clock_ahead, self.freeze_broker, self.clock_behind]
        clients = [self.cut_clients, self.lose_answers, self.delay_clients]
        if cluster.database:
            self._sql(FAILING_COMMITS)
            database = [self.crash_database, self.restart_database, self.fail_commits, self.fail_database_writes]
            cables = [self.cut_database, self.lose_commit_answer, self.silence_database]
            self.lanes = [[*processes, self.kill_all_brokers, *clients], database + cables]
        else:
            self.lanes = [[*processes, self.fail_file_writes, self.hold_file_lock], clients]

    def kill_broker(self, dice):
        self._kill([dice.choice(self._cluster.nodes)])

    def kill_all_brokers(self, dice):
        self._kill(self._cluster.nodes)

    def freeze_broker(self, dice):
        """For longer than the clients wait, and than PostgreSQL lets a silent broker keep its turn."""
        process = dice.choice(self._cluster.nodes).process
        process.send_signal(signal.SIGSTOP)
        try:
            time.sleep(dice.uniform(3.1, 3.5))
        finally:
            process.send_signal(signal.SIGCONT)

    def clock_ahead(self, dice):
        self._skew(dice, +1)

    def clock_behind(self, dice):
        self._skew(dice, -1)

    def cut_clients(self, dice):
        for cable in dice.choice(self._cluster.nodes).cables.values():
            cable.cut()

    def lose_answers(self, dice):
        for _ in range(5):
            self._lose_answer(dice.choice(self._cluster.nodes).cables["mtls"], TLS_DATA)

    def delay_clients(self, dice):
        """Requests arrive late, some after the client has given up and tried elsewhere."""
        with _silent(dice.choice(self._cluster.nodes).cables["mtls"]):
            time.sleep(dice.uniform(0.5, 2.5))

    def crash_database(self, dice):
        self._cluster.database.stop("immediate")
        self._cluster.database.start()

    def restart_database(self, dice):
        self._cluster.database.stop("fast")
        self._cluster.database.start()

    def cut_database(self, dice):
        for node in dice.sample(self._cluster.nodes, dice.randint(1, 3)):
            node.database_cable.cut()

    def lose_commit_answer(self, dice):
        for _ in range(3):
            self._lose_answer(dice.choice(self._cluster.nodes).database_cable, b"end_turn")

    def silence_database(self, dice):
        with _silent(dice.choice(self._cluster.nodes).database_cable):
            time.sleep(dice.uniform(3.1, 3.5))

    def fail_commits(self, dice):
        """Decisions and seals alike fail at the last moment, with `disk_full`."""
        with self._until_logged("disk_full"):
            self._sql(f"UPDATE public.failing SET share = {dice.choice([0.2, 0.5, 1])}")
        self._sql("UPDATE public.failing SET share = 0")

    def fail_database_writes(self, dice):
        """The kernel refuses a backend's writes to the write-ahead log, so PostgreSQL panics and recovers."""
        log = self._cluster.database.folder / "log"
        panics = log.read_text().count("PANIC")

        def has_panicked():
            with suppress(psycopg.OperationalError), psycopg.connect(self._cluster.workspace.store_url) as db:
                for (pid,) in db.execute("SELECT pid FROM pg_stat_activity WHERE application_name = 'broker'"):
                    _limit_files(pid, log.stat().st_size + 65536)  # room for its last words
            return log.read_text().count("PANIC") > panics

        eventually(has_panicked, "PostgreSQL to panic")
        eventually(lambda: log.read_text().rpartition("PANIC")[2].count("ready to accept"), "PostgreSQL to recover")

    def fail_file_writes(self, dice):
        """The kernel refuses writes past some point of any file, which may tear one in the middle."""
        [node] = self._cluster.nodes
        size = os.path.getsize(self._cluster.workspace.store_url + "-wal")
        with self._until_logged("the store failed"):
            resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, (dice.randrange(size), UNLIMITED))
        resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, (UNLIMITED, UNLIMITED))

    def hold_file_lock(self, dice):
        with (
            closing(sqlite3.connect(self._cluster.workspace.store_url, timeout=60)) as db,
            self._until_logged("is locked"),
        ):
            db.execute("BEGIN IMMEDIATE")

    def _kill(self, nodes):
        for node in nodes:
            status = node.stop(kill=True)
            assert status == -signal.SIGKILL, f"the broker had already exited, with {status}: {node.log[-5:]}"
        with ThreadPoolExecutor() as starters:
            list(starters.map(Node.start, nodes))

    def _skew(self, dice, sign):
        """First by less than the brokers tolerate, and then by more."""
        node = dice.choice(self._cluster.nodes)
        for seconds in (dice.uniform(5, 50), dice.choice([90, 900, 7200])):
            if sign > 0 and not self._cluster.database:  # the ledger stays where it was led, so leap on from there
                seconds = self._furthest = self._furthest + seconds
            node.skew(sign * seconds)
            self._let_requests_pass(60)
        node.skew(0)

    def _lose_answer(self, cable, marker):
        cable.lose_answer_to = marker
        eventually(lambda: cable.lose_answer_to is None, "a request to pass the cable")

    def _let_requests_pass(self, count):
        enough = self._history.requests + count
        eventually(lambda: self._history.requests >= enough, "requests")

    @contextmanager
    def _until_logged(self, words):
        """Leave only once a broker has met the fault, and clients have too."""
        recovered = len(self._history.operations) + 20  # a store that has not worked since its last fault logs no more
        eventually(lambda: len(self._history.operations) >= recovered, "the store to work")
        starts = {node: len(node.log) for node in self._cluster.nodes}
        yield
        eventually(lambda: any(words in line for node, at in starts.items() for line in node.log[at:]), repr(words))
        self._let_requests_pass(20)

    def _sql(self, statements):
        with psycopg.connect(self._cluster.workspace.store_url, autocommit=True) as db:
            db.execute(statements)


@contextmanager
def _silent(cable):
    cable.flowing.clear()
    try:
        yield
    finally:
        cable.flowing.set()


def _limit_files(pid, size):
    """Only a process of the same account may, and under root PostgreSQL has another. The backend may have gone."""
    with suppress(OSError):
        owner = os.stat(f"/proc/{pid}")
        account = {"user": owner.st_uid, "group": owner.st_gid} if os.geteuid() == 0 else {}
        subprocess.run(["prlimit", f"--pid={pid}", f"--fsize={size}:"], capture_output=True, check=False, **account)
