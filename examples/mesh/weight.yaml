# On the hub: a v2 pod weighs 400 where others weigh 100, so beside one of those it gets 80% of the calls.
apiVersion: dubbo.io/v1alpha1
kind: DynamicConfig
metadata:
  name: mesh-demo-weight
mesh: default
spec:
  configVersion: v3.0
  scope: application
  key: greeter
  configs:
    - side: provider
      match:
        param:
          - key: version
            value:
              exact: v2
      parameters:
        weight: "400"
