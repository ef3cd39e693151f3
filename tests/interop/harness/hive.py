"""Hive Metastore 2.3 and 4.0, and clients that work on both."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg
import pyspark
from hive_metastore import ttypes
from hive_metastore.ThriftHiveMetastore import Client
from pyiceberg.catalog.hive import HiveCatalog, _HiveClient
from pyiceberg.typedef import EMPTY_DICT, Identifier, Properties
from thrift.protocol.TBinaryProtocol import TBinaryProtocolAccelerated

from harness.jvm import JavaService
from harness.services import Postgres, free_port, is_listening
from harness.tools import installed, jar

ALTER = "alter_table_with_environment_context"


class _Client(Client):  # type: ignore[misc]
    """PyIceberg makes two calls that Hive 4 no longer has."""

    def get_table(self, dbname: str, tbl_name: str) -> Any:
        return self.get_table_req(ttypes.GetTableRequest(dbname, tbl_name)).table

    def get_table_objects_by_name(self, dbname: str, tbl_names: list[str]) -> Any:
        return self.get_table_objects_by_name_req(ttypes.GetTablesRequest(dbname, tbl_names)).tables


class _Connection(_HiveClient):
    def _client(self) -> Client:
        return _Client(TBinaryProtocolAccelerated(self._transport))


class _Catalog(HiveCatalog):
    @staticmethod
    def _create_hive_client(properties: dict[str, str]) -> _HiveClient:
        return _Connection(properties["uri"])

    def create_namespace(self, namespace: str | Identifier, properties: Properties = EMPTY_DICT) -> None:
        location = f"{self.properties['warehouse']}/{self.identifier_to_database(namespace)}.db"
        super().create_namespace(namespace, {"location": location, **properties})


class Metastore(JavaService):
    def __init__(self) -> None:
        super().__init__()
        self.uri = f"thrift://127.0.0.1:{self.port}"

    def catalog(self, warehouse: Path, **properties: str) -> HiveCatalog:
        """PyIceberg's client, whose new namespaces go in `warehouse`."""
        settings = {"uri": self.uri, "warehouse": f"file://{warehouse}", "hive.hive2-compatible": "true"}
        patience = {"lock-check-max-wait-time": "0.1", "lock-check-retries": "200"}
        return _Catalog("prod", **settings | patience | properties)

    @contextmanager
    def client(self) -> Iterator[Any]:
        with _Connection(self.uri) as client:
            yield client

    def clear(self) -> None:
        """Releases every lock, and drops every table and database. Their files stay."""
        for lock in self.locks():
            self.unlock(lock.lockid)
        with self.client() as client:
            for database in client.get_all_databases():
                for table in client.get_all_tables(database):
                    client.drop_table(database, table, deleteData=False)
                if database != "default":
                    client.drop_database(database, deleteData=False, cascade=False)

    def entry(self, database: str, table: str) -> Any:
        with self.client() as client:
            return client.get_table(database, table)

    def alter(self, entry: Any) -> None:
        """Writes an entry back, as a writer that takes no lock."""
        context = ttypes.EnvironmentContext({"DO_NOT_UPDATE_STATS": "true"})
        with self.client() as client:
            client.alter_table_with_environment_context(entry.dbName, entry.tableName, entry, context)

    def lock(self, database: str, table: str, agent: str = "another-engine") -> int:
        """Takes the lock that Iceberg's writers take, and returns its id."""
        part = ttypes.LockComponent(ttypes.LockType.EXCLUSIVE, ttypes.LockLevel.TABLE, database, table)
        request = ttypes.LockRequest([part], user="ann", hostname="etl-7", agentInfo=agent)
        with self.client() as client:
            lock = client.lock(request)
        assert lock.state == ttypes.LockState.ACQUIRED
        return int(lock.lockid)

    def unlock(self, lock: int) -> None:
        with self.client() as client:
            client.unlock(ttypes.UnlockRequest(lock))

    def locks(self, database: str | None = None) -> list[Any]:
        with self.client() as client:
            return list(client.show_locks(ttypes.ShowLocksRequest(database)).locks)

    def _is_ready(self) -> bool:
        return is_listening(f"127.0.0.1:{self.port}")


class Hive2(Metastore):
    """The version that Spark ships, on Derby. At `sasl_uri` it demands SASL, as it would with Kerberos."""

    def _start(self) -> None:
        sasl_port = free_port()
        self.sasl_uri = f"thrift://127.0.0.1:{sasl_port}"
        settings = {
            "javax.jdo.option.ConnectionURL": "jdbc:derby:memory:metastore;create=true",
            "datanucleus.schema.autoCreateAll": "true",
            # Spark ships no BoneCP, which is the default.
            "datanucleus.connectionPoolingType": "DBCP",
            "hive.metastore.schema.verification": "false",
            "hive.metastore.warehouse.dir": f"file://{self._folder}/warehouse",
        }
        classpath = f"{installed('hive2')}:{Path(pyspark.__file__).parent}/jars/*"
        self._spawn_java(settings, ["--class-path", classpath, "LoopbackHive2", self.port, sasl_port])


class Hive4(Metastore):
    """On PostgreSQL: on Derby, this version deadlocks when two clients work with locks at once."""

    def __init__(self, postgres: Postgres) -> None:
        super().__init__()
        self._postgres = postgres

    def _start(self) -> None:
        home, package = installed("hive4"), "org.apache.hadoop.hive.metastore"
        database = self._postgres.create_database()
        with psycopg.connect(database) as connection:
            connection.execute((home / "schema.sql").read_bytes())
        settings = {
            "javax.jdo.option.ConnectionDriverName": "org.postgresql.Driver",
            "javax.jdo.option.ConnectionURL": f"jdbc:postgresql://{database.partition('@')[2]}",
            "javax.jdo.option.ConnectionUserName": Postgres.USER,
            "javax.jdo.option.ConnectionPassword": Postgres.PASSWORD,
            "metastore.thrift.bind.host": "127.0.0.1",
            "metastore.thrift.port": self.port,
            "metastore.warehouse.dir": f"file://{self._folder}/warehouse",
            # The defaults of these two name classes of Hive's query engine.
            "metastore.task.threads.always": f"{package}.events.EventCleanerTask",
            "metastore.expression.proxy": f"{package}.DefaultPartitionExpressionProxy",
        }
        classpath = f"{home}/*:{jar('postgresql')}"
        self._spawn_java(settings, ["--class-path", classpath, f"{package}.HiveMetaStore"])
