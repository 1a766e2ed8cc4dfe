"""One read-only transaction on PostgreSQL, MySQL or SQLite."""

from __future__ import annotations

import re
import sqlite3
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode

import pandas as pd
import pyarrow as pa

from opskit.config import Settings
from opskit.history.frames import from_arrow
from opskit.support.errors import InputError, SourceError
from opskit.support.extras import require
from opskit.support.masking import SHORTEST_MASKED_VALUE, quotable

SCHEMES = ("postgresql", "postgres", "mysql", "mariadb", "sqlite")
CHUNK_ROWS = 50_000
_CONNECT_SECONDS = 10
# As SQLAlchemy reads it, so that a password may hold / ? and # as they stand in airflow.cfg.
_URL = re.compile(
    r"\w+(?:\+\w+)?://(?:(?P<user>[^:/]*)(?::(?P<password>.*))?@)?"
    r"(?P<host>\[[^\]]+\]|[^/:?]*)(?::(?P<port>\d*))?(?:/(?P<database>[^?]*))?(?:\?(?P<query>.*))?"
)


@dataclass(frozen=True)
class Server:
    host: str
    port: str
    database: str
    user: str
    password: str = field(repr=False)
    options: dict[str, str] = field(repr=False)

    def name(self, scheme: str) -> str:
        return f"{scheme}://{self.host}{':' if self.port else ''}{self.port}/{self.database}"


class Database(ABC):
    name: str
    is_file = False
    _connection: Any
    _errors: type[Exception]
    _password = ""
    _COLUMNS: str

    @abstractmethod
    def _chunks(self, sql: str) -> Iterator[pd.DataFrame]: ...

    def chunks(self, sql: str) -> Iterator[pd.DataFrame]:
        """The result in one or more parts, so that each can be made compact before the next is read."""
        with self._explained("Reading {name} failed: {error}"):
            yield from self._chunks(sql)

    def query(self, sql: str) -> pd.DataFrame:
        return pd.concat(self.chunks(sql), ignore_index=True)

    def readable_columns(self) -> dict[str, set[str]]:
        tables = defaultdict(set)
        for table, column in self.query(self._COLUMNS).itertuples(index=False):
            tables[table].add(column)
        return dict(tables)

    def time(self, moment: pd.Timestamp) -> str:
        return f"'{moment.tz_convert('UTC'):%Y-%m-%d %H:%M:%S.%f}'"

    def close(self) -> None:
        with suppress(self._errors):
            self._connection.close()

    @contextmanager
    def _explained(self, message: str) -> Iterator[None]:
        try:
            yield
        except (self._errors, OSError, pa.ArrowException) as error:
            detail = quotable(str(error), [self._password] * (len(self._password) >= SHORTEST_MASKED_VALUE), 300)
            raise SourceError(message.format(name=self.name, error=detail)) from None


_CANNOT_CONNECT = "Cannot connect to {name}: {error} Check the URL's host, port, login and database."


def texts(values: Iterable[str]) -> str:
    """A list of SQL literals. Every session here takes a backslash as itself."""
    return "(" + (", ".join("'" + value.replace("'", "''") + "'" for value in values) or "null") + ")"


class _Postgres(Database):
    _COLUMNS = """select relname::text, attname::text from pg_attribute join pg_class c on c.oid = attrelid
        where attnum > 0 and not attisdropped and relkind in ('r', 'v', 'p', 'f') and pg_table_is_visible(c.oid)
        and has_column_privilege(c.oid, attnum, 'select')"""
    _SCHEMAS = """select nspname::text as name, pg_table_is_visible(c.oid) as is_visible
        from pg_class c join pg_namespace n on n.oid = relnamespace where relname = 'dag_run'
        and has_schema_privilege(n.oid, 'usage') and has_any_column_privilege(c.oid, 'select') order by 1"""

    def __init__(self, server: Server) -> None:
        driver = require("adbc_driver_postgresql.dbapi", "postgres")
        self.name, self._errors, self._password = server.name("postgresql"), driver.Error, server.password
        parts = {"host": server.host.strip("[]"), "port": server.port, "dbname": server.database}
        parts |= {"user": server.user, "password": server.password, "connect_timeout": str(_CONNECT_SECONDS)}
        options = (
            {"application_name": "opskit"} | {name: value for name, value in parts.items() if value} | server.options
        )
        schema = options.pop("schema", None)
        with self._explained(_CANNOT_CONNECT):
            self._connection = driver.connect(f"postgresql://?{urlencode(options, quote_via=quote)}")
            with self._connection.cursor() as cursor:
                for setting in (
                    "transaction isolation level repeatable read, read only",
                    "local time zone 'UTC'",
                    "local standard_conforming_strings = on",
                ):
                    cursor.adbc_statement.set_sql_query(f"set {setting}")
                    cursor.adbc_statement.execute_update()
        self._find_schema(schema)

    def _find_schema(self, named: str | None) -> None:
        """`sql_alchemy_schema` puts Airflow's tables in a schema that the URL in airflow.cfg does not name."""
        found = self.query(self._SCHEMAS)
        if not named and (found.empty or found.is_visible.any()):
            return
        if len(chosen := found[found.name == named] if named else found) != 1:
            self.close()
            raise InputError(
                f"In {self.name}, this account may read Airflow's tables in {', '.join(found.name) or 'no schema'}. "
                "Name the one that is Airflow's sql_alchemy_schema, by ending the URL with ?schema=NAME."
            )
        self.query(f"select set_config('search_path', quote_ident{texts(chosen.name)}, true)")
        self.name += f"?schema={chosen.name.iloc[0]}"

    def _chunks(self, sql: str) -> Iterator[pd.DataFrame]:
        with self._connection.cursor() as cursor:
            cursor.execute(sql)
            table = cursor.fetch_arrow_table()
        columns = [
            column.cast(column.type.storage_type) if hasattr(column.type, "storage_type") else column
            for column in table.columns
        ]
        yield from_arrow(pa.table(columns, table.column_names))


class _DbApi(Database):
    def _chunks(self, sql: str) -> Iterator[pd.DataFrame]:
        cursor = self._connection.cursor()
        cursor.execute(sql)
        names, is_full = [column[0] for column in cursor.description], True
        while is_full:
            rows = list(cursor.fetchmany(CHUNK_ROWS))
            is_full = len(rows) == CHUNK_ROWS
            yield pd.DataFrame.from_records(rows, columns=names)


class _MySql(_DbApi):
    _COLUMNS = """select table_name, column_name from information_schema.columns
        where table_schema = database() and privileges like '%select%'"""

    def __init__(self, server: Server) -> None:
        driver = require("pymysql", "mysql")
        self.name, self._errors, self._password = server.name("mysql"), driver.Error, server.password
        options: dict[str, Any] = {
            k: v for k, v in server.options.items() if k in ("unix_socket", "ssl_ca", "ssl_cert", "ssl_key")
        }
        mode = server.options.get("ssl_mode", "").upper()
        if "ssl_ca" in options or mode.startswith("VERIFY"):
            options |= {"ssl_verify_cert": True, "ssl_verify_identity": mode != "VERIFY_CA"}
        elif mode == "REQUIRED":
            options["ssl"] = {"check_hostname": False}
        with self._explained(_CANNOT_CONNECT):
            self._connection = driver.connect(
                host=server.host.strip("[]") or None,
                port=int(server.port or 3306),
                user=server.user or None,
                password=server.password.encode(),
                database=server.database,
                connect_timeout=_CONNECT_SECONDS,
                cursorclass=driver.cursors.SSCursor,  # the default one holds the whole result
                **options,
            )
            for statement in (
                "set time_zone = '+00:00', sql_mode = 'NO_BACKSLASH_ESCAPES'",
                "set transaction isolation level repeatable read",
                "start transaction read only, with consistent snapshot",
            ):
                self._connection.cursor().execute(statement)


class _Sqlite(_DbApi):
    is_file = True
    _errors = sqlite3.Error
    _COLUMNS = "select t.name, c.name from sqlite_master t, pragma_table_info(t.name) c where t.type = 'table'"

    def __init__(self, path: Path) -> None:
        self.name = str(path := path.expanduser().resolve())
        with self._explained("{name} is not an Airflow database, an incident file or a store: {error}."):
            self._connection = sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=30, isolation_level=None)
            self._connection.execute("begin")
            self._connection.execute("select 1 from sqlite_master")


def connect(source: str | Path, settings: Settings) -> Database:
    """Takes a SQLite file, or a URL as it stands in airflow.cfg."""
    if isinstance(source, Path):
        return _Sqlite(source)
    scheme, _, rest = source.partition("://")
    if scheme.lower().startswith("sqlite"):
        return _Sqlite(Path(rest.partition("?")[0].removeprefix("/")))
    # airflow.cfg doubles every percent sign.
    is_doubled = "%%" in source and "%" not in source.replace("%%", "")
    if not (found := _URL.fullmatch(source.replace("%%", "%") if is_doubled else source)):
        raise InputError(f"The source is not a database URL like {scheme}://user:password@host:port/database.")
    part = {name: unquote(value or "") for name, value in found.groupdict().items()}
    options = dict(parse_qsl(found["query"] or ""))
    # OPSKIT_PASSWORD is for the API when it comes with its own user name.
    shared_password = settings.password if settings.username in (None, part["user"]) or not part["user"] else None
    server = Server(
        part["host"],
        part["port"],
        part["database"],
        part["user"] or settings.username or "",
        part["password"] or options.pop("password", "") or shared_password or "",
        options,
    )
    return _Postgres(server) if scheme.lower().startswith("postgres") else _MySql(server)
