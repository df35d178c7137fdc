# On the hub: SayGoodbye goes to v2, wherever that runs.
apiVersion: dubbo.io/v1alpha1
kind: ConditionRoute
metadata:
  name: mesh-demo-goodbye
mesh: default
spec:
  configVersion: v3.0
  scope: service
  key: "demo.Greeter::"
  conditions:
    - method=SayGoodbye => version=v2
