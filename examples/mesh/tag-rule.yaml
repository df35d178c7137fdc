# On the hub: v2 gets the calls that carry `dubbo.tag: canary`, and no others.
apiVersion: dubbo.io/v1alpha1
kind: TagRoute
metadata:
  name: mesh-demo-canary
mesh: default
spec:
  configVersion: v3.0
  key: greeter
  tags:
    - name: canary
      match:
        - key: version
          value:
            exact: v2
