#!/usr/bin/env python3
"""Runs the real binary with each of Muster's containers' arguments, variables and mounted files.

Reads a namespace's objects as JSON. Postgres is the one whose socket is in the folder that the argument names; every
other server is out of reach.
"""

import base64
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

OBJECTS = json.load(sys.stdin)["items"]
SOCKETS = sys.argv[1]
# What each command that needs another server says once it has accepted all its settings.
OUT_OF_REACH = {
    "backup": "file storage failed",
    "restore": "file storage failed",
    "health": "does not answer",
    "status": "dns error",
}


def data(kind, name):
    [found] = [item.get("data", {}) for item in OBJECTS if (item["kind"], item["metadata"]["name"]) == (kind, name)]
    return {key: base64.b64decode(value).decode() if kind == "Secret" else value for key, value in found.items()}


def pods():
    for item in OBJECTS:
        if item["kind"] in ("Deployment", "Job", "CronJob"):
            yield item["spec"].get("jobTemplate", item)["spec"]["template"]["spec"]
        elif item["kind"] == "Pod" and "ownerReferences" not in item["metadata"]:
            yield item["spec"]


def prepare(pod, container, root):
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    for mount in container["volumeMounts"]:
        folder, volume = Path(root + mount["mountPath"]), volumes[mount["name"]]
        folder.mkdir(parents=True)
        for kind, source, key in [("Secret", "secret", "secretName"), ("ConfigMap", "configMap", "name")]:
            for name, text in data(kind, volume[source][key]).items() if source in volume else []:
                (folder / name).write_text(text)

    env = dict(re.findall(r"(MUSTER_\w+)=(\S+)", Path("deploy/Dockerfile").read_text()))
    env = {name: value.replace("0.0.0.0", "127.0.0.1") for name, value in env.items()}

    def expand(text):
        return re.sub(r"\$\((\w+)\)", lambda name: env[name[1]], text).replace("/etc/muster", root + "/etc/muster")

    known = subprocess.check_output(["muster", container["args"][0], "--help"], text=True)
    for variable in container.get("env", []):
        name, secret = variable["name"], variable.get("valueFrom", {}).get("secretKeyRef")
        assert not name.startswith("MUSTER_") or f"env: {name}" in known, f"{container['name']} ignores {name}"
        env[name] = expand(data("Secret", secret["name"])[secret["key"]] if secret else variable.get("value", "a-pod"))
    return [shutil.which("muster"), *map(expand, container["args"])], env


def run(args, env):
    command = args[1]
    if command != "serve" and "MUSTER_DATABASE_URL" in env:
        database = f"check_{os.urandom(4).hex()}"
        subprocess.run(["createdb", "-h", SOCKETS, "-U", "muster", database], check=True)
        env["MUSTER_DATABASE_URL"] = f"postgres:///{database}?user=muster&host={SOCKETS}"
    with subprocess.Popen(args, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        printed = ""
        for line in process.stdout:
            printed += line
            if "serving" in line:
                process.kill()
    want = {"serve": f"serving {args[-1]}", "migrate": "The database is ready", **OUT_OF_REACH}[command]
    assert want in printed, f"{args} said: {printed}"


ran = []
for pod in pods():
    for container in pod.get("initContainers", []) + pod["containers"]:
        if container["image"].startswith("muster:"):
            with tempfile.TemporaryDirectory() as root:
                run(*prepare(pod, container, root))
            ran.append(container["name"])
assert len(ran) > 10, ran
print("Accepted:", *ran)
