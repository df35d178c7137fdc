{{- if .Values.mesh.enabled }}
{{- $args := list }}
{{- with .Values.mesh.zone }}
  {{- $args = append $args (print "--zone=" .) }}
{{- end }}
{{- if .Values.mesh.federated }}
  {{- $_ := required "mesh.federated needs mesh.zone, this cluster's name on the hub" .Values.mesh.zone }}
  {{- $args = append $args "--federated" }}
{{- end }}
{{- include "navarch.generated" (dict "root" $ "name" "mesh" "args" $args) }}
{{- end }}
