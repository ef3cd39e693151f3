"""`icewright init` turns a Spark, Trino or PyIceberg file into a config, and shows none of its secrets."""

import re
import socket
import subprocess
import tomllib
from textwrap import dedent

import pytest
from pyiceberg.catalog.sql import SqlCatalog

from harness.lake import Lake
from harness.server import check, environment
from harness.tables import NOTES, fragmented, notes
from harness.tools import icewright

SECRET = "hunter2"
"""Every secret in these files holds it, and no output may."""
ICEBERG = "org.apache.iceberg.spark.SparkCatalog"
SPARK, TRINO, YAML = "spark-defaults.conf", "prod.properties", ".pyiceberg.yaml"


def spark(settings, name="prod"):
    lines = [f"spark.sql.catalog.{name}.{key} {value}\n" for key, value in settings.items()]
    return f"spark.sql.catalog.{name} {ICEBERG}\n" + "".join(lines)


def trino(settings):
    return "connector.name=iceberg\n" + "".join(f"{key}={value}\n" for key, value in settings.items())


def pyiceberg(settings):
    return "catalog:\n  prod:\n" + "".join(f"    {key}: {value}\n" for key, value in settings.items())


def sources(config):
    return tomllib.loads(config)["data_source"]


def only_source(config):
    """Its keys and its properties together, less the name."""
    (source,) = sources(config)
    assert source.pop("catalog") == "prod"
    properties = source.pop("properties", {})
    return source | properties


def comments(config):
    return "\n".join(line for line in config.splitlines() if line.startswith("#"))


def variables(config):
    return set(re.findall(r"\$\{(\w+)\}", config))


@pytest.fixture
def attempt(tmp_path):
    def on(name, content):
        file = tmp_path / name
        file.write_bytes(content if isinstance(content, bytes) else dedent(content).encode())
        done = subprocess.run(
            [icewright(), "init", file], env=environment({}), cwd=tmp_path, capture_output=True, text=True
        )
        assert SECRET not in done.stdout + done.stderr
        return done

    return on


@pytest.fixture
def init(attempt):
    def config(name, content):
        done = attempt(name, content)
        assert (done.returncode, done.stderr) == (0, "")
        assert all(variable in comments(done.stdout) for variable in variables(done.stdout))
        return done.stdout

    return config


HIVE, REST, STORE = "thrift://127.0.0.1:9083", "http://127.0.0.1:8181", "http://127.0.0.1:9000"
ROLE = "arn:aws:iam::012345678901:role/lake"
S3_KEYS = {
    "s3.access-key-id": "${PROD_S3_ACCESS_KEY_ID}",
    "s3.secret-access-key": "${PROD_S3_SECRET_ACCESS_KEY}",
}
TRANSLATIONS = {
    "spark_hive": (
        SPARK,
        spark({"type": "hive", "uri": f"{HIVE},{HIVE}1", "cache-enabled": "false"}),
        {"type": "hive", "uri": f"{HIVE},{HIVE}1"},
    ),
    "spark_hive_by_default_with_hadoops_settings": (
        SPARK,
        spark({"hadoop.fs.s3a.path.style.access": "TRUE"})
        + f"spark.hadoop.hive.metastore.uris {HIVE}\n"
        + "spark.hadoop.fs.s3a.endpoint 127.0.0.1:9000\nspark.hadoop.fs.s3a.connection.ssl.enabled false\n"
        + "spark.hadoop.fs.s3a.path.style.access false\n"
        + f"spark.hadoop.fs.s3a.access.key {SECRET}\nspark.hadoop.fs.s3a.secret.key {SECRET}\n",
        {"type": "hive", "uri": HIVE, "s3.endpoint": STORE, "s3.path-style-access": "true"} | S3_KEYS,
    ),
    "spark_hive_whose_address_is_in_hive_site": (SPARK, spark({}), {"type": "hive", "uri": "${PROD_URI}"}),
    "spark_glue_by_class_without_the_settings_of_another_store": (
        SPARK,
        spark({"catalog-impl": "org.apache.iceberg.aws.glue.GlueCatalog", "client.assume-role.arn": ROLE})
        + f"spark.hadoop.fs.s3a.endpoint {STORE}\n",
        {"type": "glue", "client.assume-role.arn": ROLE},
    ),
    "spark_glue_behind_hives_client": (
        SPARK,
        spark({"type": "hive"})
        + "spark.hadoop.hive.metastore.client.factory.class"
        + " com.amazonaws.glue.catalog.metastore.AWSGlueDataCatalogHiveClientFactory\n",
        {"type": "glue"},
    ),
    "spark_hadoop": (
        SPARK,
        spark({"type": "HADOOP", "warehouse": "/srv/año"}),
        {"type": "hadoop", "warehouse": "/srv/año"},
    ),
    "spark_rest": (
        SPARK,
        spark(
            {
                "catalog-impl": "org.apache.iceberg.rest.RESTCatalog",
                "uri": REST,
                "credential": f"id:{SECRET}",
                "scope": "PRINCIPAL_ROLE:ALL",
                "header.X-Tenant": SECRET,
                "header.X-Iceberg-Access-Delegation": "vended-credentials",
                "token": "${env:LAKE_TOKEN}",
            }
        ),
        {
            "type": "rest",
            "uri": REST,
            "credential": "${PROD_CREDENTIAL}",
            "scope": "PRINCIPAL_ROLE:ALL",
            "header.X-Tenant": "${PROD_HEADER_X_TENANT}",
            "token": "${LAKE_TOKEN}",
        },
    ),
    "spark_jdbc": (
        SPARK,
        spark({"type": "jdbc", "uri": "jdbc:postgresql://db/x", "jdbc.user": "ann", "jdbc.password": SECRET}),
        {
            "type": "sql",
            "uri": "jdbc:postgresql://db/x",
            "jdbc.user": "ann",
            "jdbc.password": "${PROD_JDBC_PASSWORD}",
        },
    ),
    "spark_nessie": (
        SPARK,
        spark(
            {
                "catalog-impl": "org.apache.iceberg.nessie.NessieCatalog",
                "uri": f"{REST}/api/v1",
                "ref": "etl",
                "warehouse": "s3://bucket",
                "authentication.type": "BEARER",
                "authentication.token": SECRET,
            }
        ),
        {"type": "rest", "uri": f"{REST}/iceberg", "prefix": "etl", "token": "${PROD_TOKEN}"},
    ),
    "trino_hive_with_the_legacy_store": (
        TRINO,
        trino(
            {
                "hive.metastore.uri": HIVE,
                "hive.s3.endpoint": STORE,
                "hive.s3.aws-access-key": SECRET,
                "hive.s3.aws-secret-key": SECRET,
                "hive.s3.sse.enabled": "true",
                "hive.s3.upload-acl-type": "BUCKET_OWNER_FULL_CONTROL",
            }
        ),
        {"type": "hive", "uri": HIVE, "s3.endpoint": STORE, "s3.sse.type": "s3"}
        | {"s3.acl": "bucket-owner-full-control"}
        | S3_KEYS,
    ),
    "trino_glue": (
        TRINO,
        trino(
            {
                "iceberg.catalog.type": "GLUE",
                "hive.metastore.glue.region": "${ENV:AWS_REGION}",
                "hive.metastore.glue.catalogid": "012345678901",
                "hive.metastore.glue.iam-role": ROLE,
                "fs.native-s3.enabled": "true",
            }
        ),
        {"type": "glue", "glue.region": "${AWS_REGION}", "glue.id": "012345678901"}
        | {"client.assume-role.arn": ROLE},
    ),
    "trino_glue_as_a_metastore": (TRINO, trino({"hive.metastore": "glue"}), {"type": "glue"}),
    "trino_rest": (
        TRINO,
        trino(
            {
                "iceberg.catalog.type": "rest",
                "iceberg.rest-catalog.uri": REST,
                "iceberg.rest-catalog.warehouse": "${keystore:lake:warehouse}",
                "iceberg.rest-catalog.security": "OAUTH2",
                "iceberg.rest-catalog.oauth2.credential": "${ENV:ID}:${ENV:PASS}",
            }
        ),
        {"type": "rest", "uri": REST, "warehouse": "${PROD_WAREHOUSE}", "credential": "${ID}:${PASS}"}
        | {"rest.auth.type": "OAUTH2"},
    ),
    "trino_nessie": (
        TRINO,
        trino({"iceberg.catalog.type": "nessie", "iceberg.nessie-catalog.uri": f"{REST}/api/v2"}),
        {"type": "rest", "uri": f"{REST}/iceberg", "prefix": "main"},
    ),
    "pyiceberg_hive": (YAML, pyiceberg({"uri": HIVE}), {"type": "hive", "uri": HIVE}),
    "pyiceberg_glue_with_an_account_that_starts_with_zero": (
        YAML,
        pyiceberg({"Type": "Glue", "glue.id": "012345678901", "glue.skip-archive": "False"}),
        {"type": "glue", "glue.id": "012345678901", "glue.skip-archive": "false"},
    ),
    "pyiceberg_rest_with_nested_keys": (
        YAML,
        f"""
        catalog:
          prod:
            uri: {REST}
            ssl:
              cabundle: /etc/ca.pem
            auth:
              type: oauth2
              oauth2:
                client_id: ann
                client_secret: {SECRET}
                token_url: {REST}/login
        """,
        {"type": "rest", "uri": REST, "ssl.cabundle": "/etc/ca.pem", "rest.auth.type": "oauth2"}
        | {"credential": "${PROD_CREDENTIAL}", "oauth2-server-uri": f"{REST}/login"},
    ),
    "pyiceberg_relative_sqlite": (
        YAML,
        pyiceberg({"uri": "sqlite:///lake.db"}),
        {"type": "sql", "uri": "sqlite://lake.db"},
    ),
}


@pytest.mark.parametrize(("name", "content", "expected"), TRANSLATIONS.values(), ids=TRANSLATIONS)
def test_a_catalog_is_carried_over_in_our_terms(init, name, content, expected):
    config = init(name, content)
    assert only_source(config) == expected
    assert "Kerberos" not in config


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        (f"postgresql+psycopg2://ann:{SECRET}@db:5432/x", "postgresql://ann:$@db:5432/x"),
        (f"postgresql://ann@corp:a@{SECRET}/b#{SECRET}@db/x", "postgresql://ann@corp:$@db/x"),
        (f"postgresql://ann:123/{SECRET}@db/x", "postgresql://ann:$@db/x"),
        (f"postgresql://ann:{SECRET}@db/x?password=a@{SECRET}", "$"),
        (
            f"postgresql://db:5432/x?user=ann@corp&password=a@{SECRET}&sslmode=require",
            "postgresql://db:5432/x?user=ann@corp&password=$&sslmode=require",
        ),
        (f"https://{SECRET}@catalog/api", "https://$@catalog/api"),
        (f"https://catalog/api?access_token={SECRET}", "https://catalog/api?access_token=$"),
    ],
)
def test_a_secret_in_a_uri_becomes_a_variable(init, uri, shown):
    assert re.sub(r"\{\w+\}", "", only_source(init(YAML, pyiceberg({"uri": uri})))["uri"]) == shown


def test_catalogs_with_like_names_get_variables_of_their_own(init):
    config = init(SPARK, "".join(spark({"uri": REST, "token": SECRET}, n) for n in ("1-a", "1_a", "1é")))
    assert len(variables(config)) == 3
    assert not any(name[0].isdigit() for name in variables(config))


@pytest.mark.parametrize(
    ("name", "content", "order"),
    [
        (SPARK, spark({}, "a") + spark({}, "z") + "spark.sql.defaultCatalog z", ["z", "a"]),
        (
            SPARK,
            spark({}, "a") + "spark.sql.catalog.spark_catalog org.apache.iceberg.spark.SparkSessionCatalog",
            ["spark_catalog", "a"],
        ),
        (YAML, "default-catalog: z\ncatalog:\n  a:\n    type: glue\n  z:\n    type: glue\n", ["z", "a"]),
    ],
)
def test_the_default_catalog_comes_first(init, name, content, order):
    assert [source["catalog"] for source in sources(init(name, content))] == order


def test_what_cannot_be_carried_over_is_named_without_its_value(init):
    config = init(
        SPARK,
        spark({"type": "glue", "lock.table": SECRET})
        + spark({"catalog-impl": "org.apache.iceberg.snowflake.SnowflakeCatalog"}, "snow")
        + spark({"type": "jdbc", "uri": f"jdbc:mysql://db/x?password={SECRET}"}, "shop")
        + "spark.sql.catalog.spark_catalog org.apache.spark.sql.delta.catalog.DeltaCatalog\n"
        + f"spark.hadoop.fs.azure.account.key.store {SECRET}\n",
    )
    assert only_source(config) == {"type": "glue"}
    for name in ("lock.table", "snowflake", "shop", "DeltaCatalog", "fs.azure.account.key.store"):
        assert name in comments(config)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (SPARK, spark({"uri": HIVE}) + "spark.hadoop.hive.metastore.sasl.enabled true"),
        (SPARK, spark({"uri": HIVE}) + "spark.kerberos.keytab /etc/spark.keytab"),
        (TRINO, trino({"hive.metastore.uri": HIVE, "hive.metastore.authentication.type": "KERBEROS"})),
        (YAML, pyiceberg({"uri": HIVE, "hive.kerberos-authentication": "true"})),
    ],
)
def test_a_catalog_that_uses_kerberos_says_so(init, name, content):
    config = init(name, content)
    assert "Kerberos" in comments(config)
    assert only_source(config) == {"type": "hive", "uri": HIVE}


def test_a_files_text_stays_in_its_string_or_its_comment(init):
    escaped = r"""a\"\"\"'''\\\r\nembedded\=false\u007f\n"""
    text = "a\"\"\"'''\\\r\nembedded=false\x7f\n"

    settings = {"uri": REST, "warehouse": f"{escaped}z", f"odd{escaped}": "1", f"header.{escaped}": "1"}
    config = init(SPARK, spark(settings, escaped))

    assert list(tomllib.loads(config)) == ["data_source"]
    (source,) = sources(config)
    assert source.keys() == {"catalog", "type", "uri", "warehouse", "properties"}
    assert (source["catalog"], source["warehouse"]) == (text, f"{text}z")
    assert list(source["properties"]) == [f"header.{text}"]


CLEAN = {
    SPARK: spark({"type": "rest", "uri": REST, "warehouse": "año", "token": SECRET}),
    TRINO: trino({"iceberg.catalog.type": "rest"})
    + f"iceberg.rest-catalog.uri={REST}\niceberg.rest-catalog.warehouse=año\n"
    + f"iceberg.rest-catalog.oauth2.token={SECRET}\n",
    YAML: pyiceberg({"type": "rest", "uri": REST, "warehouse": "año", "token": SECRET}),
}
AS_CLEAN = {"type": "rest", "uri": REST, "warehouse": "año", "token": "${PROD_TOKEN}"}
SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf16": lambda text: text.encode("utf-16"),
    "trailing_spaces": lambda text: text.replace("\n", "  \n").encode(),
    "no_last_newline": lambda text: text.rstrip().encode(),
    "comments": lambda text: text.replace("\n", f"\n\n  # C:\\users token={SECRET}\\\n").encode(),
    "capitals": lambda text: text.replace("rest\n", "REST\n").replace("=iceberg", "=Iceberg").encode(),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_file_reads_the_same_however_it_was_saved_and_whatever_it_is_called(init, save):
    for text in CLEAN.values():
        assert only_source(init("prod.txt", save(text))) == AS_CLEAN


@pytest.mark.parametrize("separator", ["\t\t", "=", " = ", ": ", " \\\n    "])
def test_a_key_and_its_value_may_be_separated_in_any_of_javas_ways(init, separator):
    assert only_source(init(SPARK, CLEAN[SPARK].replace(" ", separator))) == AS_CLEAN
    assert only_source(init(TRINO, CLEAN[TRINO].replace("=", separator))) == AS_CLEAN


def test_a_secret_on_a_wrong_line_is_not_shown(init):
    assert only_source(init(TRINO, CLEAN[TRINO] + f"{SECRET}==\n{SECRET}.{SECRET}\n")) == AS_CLEAN
    config = init(YAML, f"catalog:\n  prod: {{uri: '{REST}', 'token:{SECRET}'}}")
    assert "token" in comments(config)


UNUSABLE = {
    "empty": (SPARK, "", "no Iceberg catalog"),
    "no_catalog": (SPARK, "spark.executor.memory 4g", "no Iceberg catalog"),
    "no_catalog_in_yaml": (YAML, "catalog:\nmax-workers: 4", "no Iceberg catalog"),
    "another_connector": (TRINO, f"connector.name=postgresql\nconnection-password={SECRET}", "postgresql"),
    "another_type": (YAML, pyiceberg({"type": "dynamodb"}), "dynamodb"),
    "no_type": (YAML, pyiceberg({"token": SECRET}), "no type"),
    "another_database": (YAML, pyiceberg({"uri": f"mysql://ann:{SECRET}@db/x"}), "PostgreSQL"),
    "a_tab_in_yaml": (YAML, f"catalog:\n  prod:\n\ttoken: {SECRET}", "line 3"),
    "a_bad_escape": (SPARK, spark({"token": f"{SECRET}\\users"}), "line 2"),
    "a_command_line": (SPARK, CLEAN[SPARK].replace("spark.sql", "--conf spark.sql"), "--conf"),
    "joined_lines": (SPARK, CLEAN[SPARK].replace("\n", " \\\n"), "backslash"),
    "a_comment_after_a_value": (SPARK, spark({"uri": f"{HIVE}  # was {SECRET}"}), "comment"),
    "latin1": (SPARK, CLEAN[SPARK].encode("latin-1"), "UTF-8"),
}


@pytest.mark.parametrize(("name", "content", "cause"), UNUSABLE.values(), ids=UNUSABLE)
def test_a_file_that_gives_no_config_is_named_with_the_cause(attempt, name, content, cause):
    done = attempt(name, content)
    assert (done.returncode, done.stdout) == (1, "")
    assert name in done.stderr and cause in done.stderr


def test_the_config_of_each_kind_of_catalog_loads(init, tmp_path):
    """Nothing listens on the port, so each data source gets as far as a refused connection."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{holder.getsockname()[1]}"
        catalogs = {
            "hive": {"uri": f"thrift://{address}", "hadoop.hive.metastore.sasl.enabled": "true"},
            "glue": {"glue.endpoint": f"http://{address}", "glue.region": "eu-west-1", "uri": "unused"},
            "rest": {"uri": f"http://{address}", "token": SECRET, "lock.table": "x", "jdbc.user": "ann"},
            "nessie": {"uri": f"http://{address}/api/v2", "ref": "etl"},
            "jdbc": {"uri": f"jdbc:postgresql://{address}/x", "jdbc.password": SECRET},
        }
        config = init(SPARK, "".join(spark({"type": kind} | keys, kind) for kind, keys in catalogs.items()))

        done = check(tmp_path, config, dict.fromkeys(variables(config), "value"))

    for kind in catalogs:
        assert re.search(rf"^FAILED +{kind}\b.*refused", done.stdout, re.MULTILINE), done


@pytest.mark.parametrize("name", [SPARK, "other-name.properties", YAML])
def test_the_config_passes_check_on_the_sqlite_catalog_that_the_file_describes(init, tmp_path, name):
    lake = Lake(tmp_path / "lake", "prod")
    fragmented(lake, "sales.orders")
    jdbc = f"jdbc:sqlite:{lake.data_dir}/catalog.db"
    of_trino = {
        "iceberg.catalog.type": "jdbc",
        "iceberg.jdbc-catalog.catalog-name": "prod",
        "iceberg.jdbc-catalog.connection-url": jdbc,
    }
    files = {SPARK: spark({"type": "jdbc", "uri": jdbc}), YAML: pyiceberg({"uri": lake.uri})}

    done = check(tmp_path / "data", init(name, files.get(name, trino(of_trino))))

    assert done.returncode == 0, done
    assert re.search(r"^ok +prod\b.*listed 1 table", done.stdout, re.MULTILINE), done


def test_the_config_passes_check_on_postgresql_and_s3_once_its_variables_are_set(
    init, tmp_path, postgres, minio
):
    uri = postgres.create_database().replace("postgres://", "postgresql+psycopg://")
    settings = {"uri": uri, "warehouse": f"s3://{minio.create_bucket()}"} | minio.properties
    with SqlCatalog("prod", **settings) as catalog:
        catalog.create_namespace("sales")
        catalog.create_table("sales.orders", NOTES).append(notes([1]))
    secrets = {
        "PROD_URI_PASSWORD": postgres.PASSWORD,
        "PROD_S3_ACCESS_KEY_ID": minio.ACCESS_KEY,
        "PROD_S3_SECRET_ACCESS_KEY": minio.SECRET_KEY,
    }

    config = init(YAML, pyiceberg(settings))
    done = check(tmp_path, config, secrets)

    assert variables(config) == secrets.keys()
    assert not any(secret in config for secret in secrets.values())
    assert done.returncode == 0, done
    assert re.search(r"^ok +prod\b.*listed 1 table", done.stdout, re.MULTILINE), done
