apiVersion: batch/v1
kind: Job
metadata: {name: seed-{{ .Values.jobTag }}}
spec:
  backoffLimit: 0
  template:
    spec: {restartPolicy: Never, containers: [{name: app, image: "example.com/seed:{{ .Values.jobTag }}"}]}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
  annotations: {helm.sh/hook: "pre-install,pre-upgrade"}
spec:
  template:
    spec: {restartPolicy: Never, containers: [{name: app, image: "example.com/migrate:{{ .Values.tag }}"}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: smoke
  annotations: {helm.sh/hook: test}
spec: {restartPolicy: Never, containers: [{name: app, image: "example.com/smoke:1"}]}
