{{- range $kind := list "Deployment" "StatefulSet" "ReplicaSet" "DaemonSet" }}
---
apiVersion: apps/v1
kind: {{ $kind }}
metadata: {name: {{ lower $kind }}}
spec:
  {{- if ne $kind "DaemonSet" }}
  replicas: 2
  {{- end }}
  selector: {matchLabels: {app: {{ lower $kind }}}}
  template:
    metadata: {labels: {app: {{ lower $kind }}}}
    spec:
      containers: [{name: app, image: "example.com/app:{{ $.Values.tag }}"}]
{{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec: {minAvailable: 1, selector: {matchLabels: {app: deployment}}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web}
spec: {minReplicas: 2, maxReplicas: 4, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: deployment}}
---
apiVersion: v1
kind: Service
metadata: {name: web, labels: {app.kubernetes.io/managed-by: {{ .Release.Service }}}}
spec: {selector: {app: deployment}, ports: [{port: 80}]}
---
apiVersion: v1
kind: Secret
metadata: {name: web}
stringData: {password: hunter2}
