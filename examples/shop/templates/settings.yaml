apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data:
  VERSION: {{ quote .Values.version }}
---
apiVersion: v1
kind: Secret
metadata: {name: db}
stringData:
  DB_URL: postgres://shop:example@db/shop
