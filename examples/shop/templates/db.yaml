apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: db
  annotations: {navarch.io/wave: "-2"}
spec:
  serviceName: db
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      containers: [{name: db, image: "postgres:17"}]
---
apiVersion: v1
kind: Service
metadata:
  name: db
  annotations: {navarch.io/wave: "-2"}
spec:
  clusterIP: None
  selector: {app: db}
  ports: [{port: 5432}]
