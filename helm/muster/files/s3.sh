#!/bin/sh
# Runs SeaweedFS as an S3 server with one bucket and one key. Its other parts take no credentials, and so listen on
# loopback. Arguments go to the server.
set -eu
inner=${S3_INNER_ADDRESS:-127.0.0.1} run=${TMPDIR:-/tmp}
rm -f "$run/ready"
umask 077
printf '{"identities": [{"name": "muster", "actions": ["Admin", "Read", "Write", "List"],
    "credentials": [{"accessKey": "muster", "secretKey": "%s"}]}]}' "$AWS_SECRET_ACCESS_KEY" >"$run/s3.json"

tell() { echo "$1" | timeout 10 weed shell -master "$inner:9333" -filer "$inner:8888" 2>&1; }

# Muster acknowledges an upload once S3 has, so writes must reach the disk first.
(
    until tell 'fs.configure -locationPrefix=/buckets/ -fsync -volumeGrowthCount=1 -apply' | grep -q '"fsync": *true' &&
        { tell 's3.bucket.create -name muster' || true; } >/dev/null && tell s3.bucket.list | grep -q 'muster.*size'; do
        kill -0 $$
        sleep 1
    done
    touch "$run/ready"
) &

exec weed -logtostderr server -dir="${S3_DATA:-/data}" -ip="$inner" -master.telemetry=false -master.volumeSizeLimitMB=1024 \
    -volume.max=0 -volume.preStopSeconds=0 -s3 -s3.config="$run/s3.json" -s3.ip.bind="${S3_ADDRESS:-0.0.0.0}" \
    -s3.iam=false -s3.port.iceberg=0 "$@"
