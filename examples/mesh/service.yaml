# In each member. Its clients call xds:///greeter.mesh-demo:50051.
apiVersion: v1
kind: Namespace
metadata:
  name: mesh-demo
---
apiVersion: v1
kind: Service
metadata:
  name: greeter
  namespace: mesh-demo
spec:
  selector:
    app: greeter
  ports:
    - port: 50051
      targetPort: grpc
      appProtocol: grpc
