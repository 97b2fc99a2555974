apiVersion: v2
name: muster
description: A job server for fleets that come and go and cannot be trusted, to which BOINC clients attach
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
