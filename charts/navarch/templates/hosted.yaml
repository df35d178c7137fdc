{{- if .Values.hosted.enabled }}
{{- include "navarch.generated" (dict "root" $ "name" "hosted") }}
{{- end }}
