apiVersion: v2
name: navarch
description: A hub for a fleet of Kubernetes clusters, its operator, hosted control planes and the service mesh
type: application
version: 0.2.0
appVersion: v0.2.0
