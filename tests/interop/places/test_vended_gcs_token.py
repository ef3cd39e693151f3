"""The catalog vends OAuth2 tokens for a mock of Google Cloud Storage, which holds the data files."""

import pytest
from pyiceberg.catalog.rest import RestCatalog

from harness.lake import live_files
from harness.proxy import once
from harness.upkeep import CATALOG, Neglected
from places.gcs import GcsInMinioFileIO, GuardedGcs
from places.hosted import vending
from places.keyring import SHORT_LIFE_SECONDS
from places.s3 import reads_data


@pytest.mark.slow
def test_a_token_that_expires_during_a_rewrite_is_renewed(
    serve, java_catalog, gateway, rest_source, minio, bucket, s3_proxy, keyring, tmp_path, closed_port
):
    def token(_):
        keys = keyring.temporary()
        return {"config": {"gcs.oauth2.token": keys.id, "gcs.oauth2.token-expires-at": keys.expires_at_ms}}

    io = {"py-io-impl": f"{GcsInMinioFileIO.__module__}.{GcsInMinioFileIO.__name__}"}
    client = RestCatalog(CATALOG, uri=java_catalog.uri, **minio.properties, **io)
    properties = {"write.data.path": f"gs://{bucket}/orders"}
    orders = Neglected.create(client, location=f"file://{tmp_path}/orders", properties=properties)
    keyring.life_seconds = SHORT_LIFE_SECONDS
    gateway.hook = vending(token)
    s3_proxy.hook = store = GuardedGcs(keyring, once(reads_data, keyring.outlive))
    # With these, no client turns to Google's metadata server or to the developer's own login.
    config = rest_source({"gcs.service.host": s3_proxy.uri, "gcs.oauth2.token": "wrong"})
    nowhere = dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), f"127.0.0.1:{closed_port}")

    serve(config, env=nowhere | {"HOME": str(tmp_path)}).sql(f"OPTIMIZE {CATALOG}.sales.orders")

    orders.assert_rows_intact()
    assert [file.file_path[:5] for file in live_files(orders.table)] == ["gs://"] * 2
    assert store.admitted[0].is_expired and store.refused == []
