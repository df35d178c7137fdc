{{- /*
The objects of generated/NAME.json, which navarch's own code renders, shaped by the values under NAME.
Takes `root`, `name`, and optionally `args`, which are added to the container's.
*/}}
{{- define "navarch.generated" }}
{{- $root := .root }}
{{- $values := get $root.Values .name }}
{{- $args := .args | default list }}
{{- $text := $root.Files.Get (printf "generated/%s.json" .name) }}
{{- $text = $text | replace "$IMAGE" (include "navarch.image" $root) | replace "$NAMESPACE" $root.Release.Namespace }}
{{- range $object := fromJsonArray $text }}
  {{- if eq $object.kind "Deployment" }}
    {{- $_ := set $object.spec "replicas" (int $values.replicas) }}
    {{- range $field, $value := dict "labels" $values.podLabels "annotations" $values.podAnnotations }}
      {{- if $value }}{{ $_ = merge $object.spec.template.metadata (dict $field $value) }}{{ end }}
    {{- end }}
    {{- include "navarch.shape" (dict "root" $root "values" $values "args" $args "pod" $object.spec.template.spec) }}
  {{- end }}
  {{- if or (ne $object.kind "PodDisruptionBudget") (gt (int $values.replicas) 1) }}
---
{{ toYaml $object }}
  {{- end }}
{{- end }}
{{- end }}

{{- /* Changes `pod` in place, and prints nothing. */}}
{{- define "navarch.shape" }}
{{- $container := first .pod.containers }}
{{- $_ := set $container "args" (concat $container.args .args .values.args) }}
{{- $_ = set $container "imagePullPolicy" .root.Values.imagePullPolicy }}
{{- /* OpenShift chooses the user and the groups, and refuses any other. */}}
{{- if .root.Capabilities.APIVersions.Has "security.openshift.io/v1" }}
  {{- $_ = set .pod "securityContext" (omit .pod.securityContext "runAsUser" "runAsGroup" "fsGroup") }}
{{- end }}
{{- range $field, $value := pick .values "resources" "volumeMounts" }}
  {{- if $value }}{{ $_ = set $container $field $value }}{{ end }}
{{- end }}
{{- range $field, $value := pick .values "affinity" "nodeSelector" "priorityClassName" "tolerations" "volumes" }}
  {{- if $value }}{{ $_ = set $.pod $field $value }}{{ end }}
{{- end }}
{{- range .root.Values.imagePullSecrets }}
  {{- $_ = set $.pod "imagePullSecrets" (append ($.pod.imagePullSecrets | default list) (dict "name" .)) }}
{{- end }}
{{- with .values.hubKubeconfigSecret }}
  {{- $volume := dict "name" "hub" "secret" (dict "secretName" .) }}
  {{- $mount := dict "name" "hub" "mountPath" "/etc/navarch/hub" }}
  {{- $_ = set $.pod "volumes" (append ($.pod.volumes | default list) $volume) }}
  {{- $_ = set $container "volumeMounts" (append ($container.volumeMounts | default list) $mount) }}
  {{- $_ = set $container "args" (append $container.args "--hub-kubeconfig=/etc/navarch/hub/karmada.config") }}
{{- end }}
{{- end }}

{{- define "navarch.image" }}
{{- required "no image of navarch is published: build and push one, and pass --set image=IMAGE" .Values.image }}
{{- end }}
