apiVersion: config.karmada.io/v1alpha1
kind: ResourceInterpreterCustomization
metadata:
  name: widgets.example.com
spec:
  target:
    apiVersion: example.com/v1
    kind: Widget
  customizations:
    replicaResource:
      luaScript: |
        function GetReplicas(widget)
          return widget.spec.size
        end
    replicaRevision:
      luaScript: |
        function ReviseReplica(widget, share)
          widget.spec.size = share
          return widget
        end
    # Each member's operator assigns the shard.
    retention:
      luaScript: |
        function Retain(desired, observed)
          desired.spec.shard = observed.spec.shard
          return desired
        end
    statusAggregation:
      luaScript: |
        function AggregateStatus(widget, items)
          local ready = 0
          for _, item in ipairs(items or {}) do
            ready = ready + (item.status and item.status.ready or 0)
          end
          widget.status = {ready = ready}
          return widget
        end
    healthInterpretation:
      luaScript: |
        function InterpretHealth(widget)
          return widget.status ~= nil and widget.status.ready == widget.spec.size
        end
