{{- if .Values.operator.enabled }}
{{- $args := list }}
{{- range .Values.imagePullSecrets }}
  {{- $args = append $args (print "--image-pull-secret=" .) }}
{{- end }}
{{- include "navarch.generated" (dict "root" $ "name" "operator" "args" $args) }}
{{- end }}
