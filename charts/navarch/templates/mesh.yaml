{{- if and (.Values.mesh.ingress | default dict).enabled (not .Values.mesh.enabled) }}
  {{- fail "mesh.ingress needs mesh.enabled" }}
{{- end }}
{{- if .Values.mesh.enabled }}
{{- $args := list (print "--mesh-relay-image=" (include "navarch.image" $)) }}
{{- $ingress := .Values.mesh.ingress | default dict }}
{{- if $ingress.enabled }}
  {{- $_ := required "mesh.ingress needs mesh.zone, this cluster's name on the hub" .Values.mesh.zone }}
  {{- $args = append $args "--ingress-listen=0.0.0.0:10001" }}
{{- end }}
{{- with .Values.mesh.zone }}
  {{- $args = append $args (print "--zone=" .) }}
{{- end }}
{{- if .Values.mesh.federated }}
  {{- $_ := required "mesh.federated needs mesh.zone, this cluster's name on the hub" .Values.mesh.zone }}
  {{- $args = append $args "--federated" }}
{{- end }}
{{- include "navarch.generated" (dict "root" $ "name" "mesh" "args" $args) }}
{{- if $ingress.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: navarch-mesh-ingress
  namespace: {{ .Release.Namespace | quote }}
  annotations: {{ toJson ($ingress.annotations | default dict) }}
spec:
  type: {{ $ingress.serviceType | default "LoadBalancer" }}
  {{- range fromJsonArray (.Files.Get "generated/mesh.json") }}
  {{- if eq .kind "Service" }}
  selector: {{ toJson .spec.selector }}
  {{- end }}
  {{- end }}
  ports: [{name: ingress, port: 10001}]
{{- end }}
{{- end }}
