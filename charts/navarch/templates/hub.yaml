{{- if .Values.hub.enabled }}
{{- include "navarch.generated" (dict "root" $ "name" "hub") }}
{{- $defaults := dict "images" (dict "pullSecrets" .Values.imagePullSecrets) "navarch" (dict "imagePullPolicy" .Values.imagePullPolicy) }}
{{- $config := mergeOverwrite $defaults (deepCopy .Values.hub.config) }}
---
# It owns the hub's objects, so they go when it does. Those that hold the data have no owner.
apiVersion: v1
kind: ConfigMap
metadata:
  name: navarch-installer
  namespace: {{ .Release.Namespace | quote }}
data:
  hub.json: {{ toJson $config | quote }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: navarch-installer
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    helm.sh/hook: post-install,post-upgrade,post-rollback
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  # Helm never deletes a hook that failed or could not start.
  activeDeadlineSeconds: 3600
  ttlSecondsAfterFinished: 3600
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: navarch-installer
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- with pick ($config.navarch | default dict) "nodeSelector" "tolerations" }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        {{- if not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
        runAsUser: 65532
        runAsGroup: 65532
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: navarch
          image: {{ include "navarch.image" . | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          command: [navarch]
          args:
            - init
            - --namespace={{ .Release.Namespace }}
            - --image={{ include "navarch.image" . }}
            - --owner=navarch-installer
            - --reset
            - --config=/etc/navarch/installer/hub.json
            {{- range $flag, $value := dict "etcd-image" .Values.hub.etcdImage "kube-image-registry" .Values.hub.kubeImageRegistry "kube-image-tag" .Values.hub.kubeImageTag }}
            {{- with $value }}
            - {{ print "--" $flag "=" . | quote }}
            {{- end }}
            {{- end }}
            {{- range .Values.hub.args }}
            - {{ quote . }}
            {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: 20m, memory: 32Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/navarch/installer}
      volumes:
        - name: settings
          configMap: {name: navarch-installer}
{{- end }}
