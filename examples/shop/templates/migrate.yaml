apiVersion: batch/v1
kind: Job
metadata:
  name: migrate-{{ .Values.version | replace "." "-" }}
  annotations: {navarch.io/wave: "-1"}
spec:
  backoffLimit: 1
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: migrate
          image: "shop/migrate:{{ .Values.version }}"
          envFrom: [{secretRef: {name: db}}]
